"""Claude on Bedrock, Vertex and Foundry. Each module is imported only once a model names its cloud."""
