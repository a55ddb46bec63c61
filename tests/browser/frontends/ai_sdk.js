// The SDK's own chat and transport, with its state in a plain object instead of a framework's.
import * as ai from "ai";

class Chat extends ai.AbstractChat {}

window.wouldSend = (chat) =>
  ai.lastAssistantMessageIsCompleteWithApprovalResponses(chat) || ai.lastAssistantMessageIsCompleteWithToolCalls(chat);

window.openChat = async (id, agent) => {
  const [api, headers] = [`${gateway}/v1/ai-sdk/${agent}`, { Authorization: `Bearer ${token}` }];
  if (KNOWS_RESET_STEP) headers["X-Regie-Reset-Step"] = "true";
  const state = {
    status: "ready",
    messages: [],
    pushMessage: (message) => state.messages.push(structuredClone(message)),
    popMessage: () => state.messages.pop(),
    replaceMessage: (index, message) => (state.messages[index] = structuredClone(message)),
    snapshot: (value) => structuredClone(value),
  };
  window.toolCalls = [];
  window.stored = async () => (await fetch(`${api}/${id}`, { headers })).json();
  window.validated = async () => ai.validateUIMessages({ messages: await stored() });
  window.cancel = () => fetch(`${api}/${id}/cancel`, { method: "POST", headers });
  window.answer = () => chat.lastMessage?.parts.map((part) => part.text ?? "").join("");
  window.chat = new Chat({
    id,
    state,
    transport: new ai.DefaultChatTransport({ api, headers }),
    sendAutomaticallyWhen: wouldSend,
    onToolCall({ toolCall: { toolName, toolCallId } }) {
      if (toolName === "gated") return;
      toolCalls.push(toolName);
      chat.addToolOutput({ tool: toolName, toolCallId, output: { city: "Lyon" } });
    },
  });
  chat.messages = await stored();
};
