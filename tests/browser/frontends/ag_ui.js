import { HttpAgent } from "@ag-ui/client";

window.openAgent = (threadId, name = "plain") => {
  const headers = { Authorization: `Bearer ${token}` };
  window.agent = new HttpAgent({ url: `${gateway}/v1/ag-ui/${name}`, headers, threadId });
  agent.subscribe({ onEvent: ({ event }) => void (window.last = event) });
  window.answer = () => agent.messages.map(({ role, content }) => (role === "assistant" && content) || "").join("");
  window.send = (content) => {
    agent.addMessage({ id: crypto.randomUUID(), role: "user", content });
    return agent.runAgent();
  };
};
