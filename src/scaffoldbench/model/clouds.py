"""Claude on Amazon Bedrock and Google Vertex AI, and OpenAI's models on Azure."""

import json
import re
from types import ModuleType
from typing import Any, ClassVar

from scaffoldbench.model.anthropic import AnthropicModel
from scaffoldbench.model.openai import OpenAIModel
from scaffoldbench.model.sdk import url_options
from scaffoldbench.model.settings import CloudSettings, variable
from scaffoldbench.model.wire import Json
from scaffoldbench.record.wire import WireRequest
from scaffoldbench.startup import import_quickly

_FIRST_API_VERSION = "2023-06-01"
_GOOGLE_SCOPE = "https://www.googleapis.com/auth/cloud-platform"


class _CloudModel(AnthropicModel):
    settings: CloudSettings
    caches_automatically = False
    first_api_version: ClassVar[str]
    """The cloud's name for the version of the API that most outside agents ask for."""

    def sdk(self) -> ModuleType:
        return import_quickly(self.settings.sdk)

    def payload(self, body: bytes) -> Json:
        """These clients move the model from the body to the path, so they need the body as a dictionary."""
        return {"body": json.loads(body)}

    def forward(self, wire: WireRequest) -> tuple[str, Json]:
        headers = {name: value for name, value in wire.headers.items() if name != "anthropic-version"}
        return wire.path, {"headers": headers}

    def overrides(self, wire: WireRequest, max_tokens: int | None) -> Json:
        is_first = wire.headers.get("anthropic-version") == _FIRST_API_VERSION
        version = {"anthropic_version": self.first_api_version} if is_first else {}
        return super().overrides(wire, max_tokens) | version

    @property
    def _address(self) -> Json:
        return url_options(self.settings.address) if self.settings.address else {}


class BedrockModel(_CloudModel):
    """A model named `bedrock/ID`. It takes a Bedrock API key, or else AWS's usual credentials."""

    variables = ("AWS_REGION", "AWS_DEFAULT_REGION", "AWS_PROFILE", "AWS_ACCESS_KEY_ID")
    first_api_version = "bedrock-2023-05-31"

    def connect(self, sdk: ModuleType, **common: Any) -> Any:
        key, region = variable(self.settings.key_variable), self.settings.chosen_region
        client = sdk.AnthropicBedrock(aws_region=region, open_telemetry=False, **self._address, **common)
        client.api_key = key  # the SDK would take an empty variable for a key
        return client


class VertexModel(_CloudModel):
    """A model named `vertex/ID`. It takes Google's application default credentials, or an access token."""

    variables = ("CLOUD_ML_REGION", "ANTHROPIC_VERTEX_PROJECT_ID", "GOOGLE_CLOUD_PROJECT")
    first_api_version = "vertex-2023-10-16"

    def connect(self, sdk: ModuleType, **common: Any) -> Any:
        settings = self.settings
        project = variable("ANTHROPIC_VERTEX_PROJECT_ID") or variable("GOOGLE_CLOUD_PROJECT")
        if settings.api_key_env:
            common["access_token"] = variable(settings.api_key_env)
        else:
            import google.auth

            # The SDK needs the project before it has read the credentials that name it.
            common["credentials"], own_project = google.auth.default(scopes=[_GOOGLE_SCOPE])
            project = project or own_project
        if not project:
            raise ValueError("no project is set")
        region = settings.chosen_region or "global"
        return sdk.AnthropicVertex(
            region=region, project_id=project, open_telemetry=False, **self._address, **common
        )


class AzureModel(OpenAIModel):
    """A model named `azure/DEPLOYMENT`. It uses Azure's v1 API, unless a dated version is asked for."""

    variables = ("OPENAI_API_VERSION",)

    def connect(self, sdk: ModuleType, **common: Any) -> Any:
        settings, options = self.settings, url_options(self.settings.address)
        asked = options.get("default_query", {}).get("api-version") or variable("OPENAI_API_VERSION") or "v1"
        url = options.pop("base_url").rstrip("/")
        endpoint = re.sub(r"/openai(/(v1|deployments/.*))?$", "", url)
        if asked[0].isdigit() and not url.endswith("/v1"):
            options |= {"azure_endpoint": endpoint, "azure_deployment": self.id}
        else:
            options["base_url"], asked = f"{endpoint}/openai/v1", "v1" if asked[0].isdigit() else asked
        credential = "azure_ad_token" if settings.key_variable.endswith("AD_TOKEN") else "api_key"
        options[credential] = variable(settings.key_variable)
        return sdk.AzureOpenAI(api_version=asked, **options, **common)
