import shlex
from contextlib import closing, contextmanager
from dataclasses import dataclass

import pytest

from scaffoldbench.agent.scaffold import Scaffold
from scaffoldbench.cancellation import in_background
from scaffoldbench.model.load import load_model
from scaffoldbench.model.rate_limiter import RetryPolicy
from scaffoldbench.outside.program_agent import ProgramAgent
from scaffoldbench.record.events import Call
from scaffoldbench.task.recipe import Recipe
from tests.support.sandboxes import environments, eventually
from tests.support.sessions import session_with


@dataclass
class Served:
    """A gateway that the test itself can call, in an agent's place."""

    url: str
    model: str
    session: object
    end: object = None

    @property
    def trace(self):
        return self.session.trace.so_far()

    @property
    def calls(self):
        return self.trace.all(Call)

    def anthropic(self, max_retries=0, **options):
        import anthropic

        return anthropic.Anthropic(base_url=self.url, api_key="worthless", max_retries=max_retries, **options)

    def openai(self, max_retries=0, **options):
        import openai

        return openai.OpenAI(
            base_url=f"{self.url}/v1", api_key="worthless", max_retries=max_retries, **options
        )

    def post(self, path, body=None, **options):
        import httpx2

        return httpx2.post(self.url + path, json=body, timeout=60, trust_env=False, verify=False, **options)


@pytest.fixture
def gateway(tmp_path):
    """A sandbox with no isolation has this machine's loopback, so its relay is within reach."""

    @contextmanager
    def serving(model, table="", window=None, **limits):
        url, done = tmp_path / "url", tmp_path / "done"
        command = (
            f"echo $ANTHROPIC_BASE_URL >{url}~; mv {url}~ {url}; until [ -e {done} ]; do sleep 0.02; done"
        )
        (tmp_path / "agent.toml").write_text(f"[agent]\ncommand = {shlex.quote(command)}\n{table}")
        scaffold, session = (
            Scaffold.load(str(tmp_path / "agent.toml")),
            session_with(load_model(model), **limits),
        )
        session.rate_limiter.retry_policy = RetryPolicy(first_delay=0.01)
        agent = ProgramAgent(scaffold, window, list(map(load_model, scaffold.outside.settings.models)))
        local = environments("unisolated")
        with closing(local.with_agent(local.prepare(Recipe()), scaffold.outside.recipe).start()) as sandbox:
            running = in_background(lambda: agent.run("Fix it.", sandbox, session))
            eventually(lambda: url.exists() or running.done())
            served = Served(url.read_text().strip(), model.partition("/")[2].partition(":")[0], session)
            try:
                yield served
            finally:
                done.touch()
                served.end = running.exception() or running.result()

    return serving
