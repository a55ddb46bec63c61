"""A model on each cloud."""

BEDROCK, VERTEX, FOUNDRY = MODELS = (
    "bedrock:us.anthropic.claude-sonnet-4-6",
    "vertex:claude-sonnet-4-6",
    "foundry:claude-sonnet-4-6",
)
ARN = "bedrock:arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/a1b2c3"
