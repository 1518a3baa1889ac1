"""Runs each framework once, through every scenario, with the recipes of docs/frameworks.md."""

import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.frameworks.model import ScriptedModel
from tests.services.process import HOST
from tests.services.server import Server

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "frameworks.md").read_text()
EXPORTER, PROCESSOR = "Send with the stock exporter", "Send with the span processor"
# A tenant for each set-up: its module in agents/, and the headings of its two recipes.
SETUPS = {
    "pydantic-ai": ("pydantic_ai", EXPORTER, "pydantic-ai"),
    "openai-agents": ("openai_agents", EXPORTER, "OpenAI Agents SDK"),
    "langgraph": ("langgraph", EXPORTER, "LangGraph"),
    "pydantic-ai-processor": ("pydantic_ai", PROCESSOR, "pydantic-ai"),
}


@dataclass
class Played:
    tenant: str
    model: ScriptedModel
    process: subprocess.CompletedProcess


def recipe(heading):
    section = PAGE.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    [code] = re.findall(r"```python\n(.*?)```", section, re.DOTALL)
    return code


def destination(server, tenant, sender):
    if sender == PROCESSOR:
        issued = server.token("ingest", tenant=tenant)
        return {
            "HUSHTRACE_URL": server.url,
            "HUSHTRACE_TOKEN": issued["token"],
            "HUSHTRACE_KEY": issued["key"],
        }
    if tenant == "langgraph":  # One set-up names its tenant by header; the others' tokens do.
        headers = f"{server.token('ingest')['token']},x-hushtrace-tenant={tenant}"
    else:
        headers = server.token("ingest", tenant=tenant)["token"]
    return {
        "OTEL_EXPORTER_OTLP_ENDPOINT": server.url,
        "OTEL_EXPORTER_OTLP_HEADERS": f"authorization=Bearer%20{headers}",
    }


def play(server, tenant, folder):
    module, sender, framework = SETUPS[tenant]
    (folder / "recipe.py").write_text(recipe(sender) + recipe(framework))
    with ScriptedModel() as model:
        environment = destination(server, tenant, sender) | {
            "HOME": str(folder),
            "PYTHONPATH": str(ROOT),
            "OPENAI_BASE_URL": f"{model.url}/v1",
            "OPENAI_API_KEY": "unused",
            # A request for any other host ends at the scripted model, which notes and refuses it.
            "HTTP_PROXY": model.url,
            "HTTPS_PROXY": model.url,
            "NO_PROXY": HOST,
            # The recipe must overrule this.
            "LANGSMITH_TRACING": "true",
            "LANGSMITH_ENDPOINT": f"{model.url}/langsmith",
        }
        command = [sys.executable, "-m", f"tests.frameworks.agents.{module}"]
        done = subprocess.run(
            command, cwd=folder, env=environment, capture_output=True, text=True, timeout=200
        )
    return Played(tenant, model, done)


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    """A server of these tests' own, since they search all of its tables and its log."""
    with Server(tmp_path_factory.mktemp("frameworks")) as server:
        yield server


@pytest.fixture(scope="package")
def all_played(server, tmp_path_factory):
    with ThreadPoolExecutor(len(SETUPS)) as pool:
        started = {name: pool.submit(play, server, name, tmp_path_factory.mktemp(name)) for name in SETUPS}
    return {name: future.result() for name, future in started.items()}


@pytest.fixture(params=SETUPS)
def played(request, all_played):
    played = all_played[request.param]
    assert played.process.returncode == 0, played.process.stderr
    return played
