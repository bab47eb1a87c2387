"""The official SDK's client for each cloud, given a URL."""

import anthropic

CLOUD_CLIENTS = {
    "vertex": lambda url: anthropic.AnthropicVertex(region="global", project_id="p", access_token="t", base_url=url),
    "foundry": lambda url: anthropic.AnthropicFoundry(api_key="k", base_url=url),
    "bedrock": lambda url: anthropic.AnthropicBedrock(api_key="k", aws_region="us-east-1", base_url=url),
}
