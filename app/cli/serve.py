"""`draftscope serve`."""

from contextlib import closing
from typing import Annotated

from typer import Option

from ..client.service import EngineClient
from ..experiments.configuration import Configuration
from ..experiments.tune.applied import required_tuning, tuned_for
from ..gguf.pairing import check_setup
from ..models.measured import remember_in_background
from ..protocol.errors import CancelledError
from ..protocol.requests import well_formed
from ..protocol.settings import MAX_PARALLEL
from ..runs.served import ServedStore
from ..runs.wording import run_figures
from ..server.models import Defaults, Offering, with_best_draft
from ..server.settings import (
    DEFAULT_HOST,
    DEFAULT_PARALLEL,
    DEFAULT_PORT,
    KEY_VARIABLE,
    ServerSettings,
)
from ..server.traffic import Exchange, Listening
from .drafts import setup_from
from .flags import CommonFlags, TunedFlag, with_common_flags
from .terminal import monitored, say


@with_common_flags
def serve(
    flags: CommonFlags,
    host: Annotated[str, Option(help="Off loopback, a key is required.")] = DEFAULT_HOST,
    port: Annotated[int, Option(min=0, max=65535, help="0 takes a free one.")] = DEFAULT_PORT,
    api_key: Annotated[
        str, Option(envvar=KEY_VARIABLE, show_default=False, help="What clients must send.")
    ] = "",
    allow_host: Annotated[
        list[str] | None, Option(help="Another name that it answers to. Repeatable.")
    ] = None,
    allow_origin: Annotated[
        list[str] | None, Option(help="A web page's origin that may call it. Repeatable.")
    ] = None,
    store: Annotated[
        bool | None,
        Option(
            help="Store the runs as sessions, and their prompts in the cache on disk. "
            "Default: yes, or as in the window."
        ),
    ] = None,
    store_mb: Annotated[
        int | None, Option(min=1, help="Beyond this, the oldest stored runs are deleted.")
    ] = None,
    parallel: Annotated[
        int, Option(min=1, max=MAX_PARALLEL, help="How many replies are written at once.")
    ] = DEFAULT_PARALLEL,
    any_model: Annotated[
        bool,
        Option(
            "--any-model",
            help="A request that names a model of the library gets it, with its best draft.",
        ),
    ] = False,
    tuned: TunedFlag = False,
) -> None:
    """Serve OpenAI's, Anthropic's and llama.cpp's APIs. The reply's options are the defaults."""
    from ..server import serving  # these bring Starlette and Uvicorn
    from ..server.guards import Access

    options, placement = flags.settings()
    access = Access(host, port, api_key, tuple(allow_host or ()), tuple(allow_origin or ()))
    stored = ServerSettings.load()
    sessions = ServedStore(
        is_on=stored.store if store is None else store, megabytes=store_mb or stored.store_megabytes
    )
    exchanges: dict[int, Exchange] = {}
    with (
        serving.listen(access) as listener,
        monitored() as (monitor, line),
        closing(EngineClient()) as client,
    ):
        setup = setup_from(flags, options, placement, monitor, tuned=tuned)
        given = Defaults(setup, options, well_formed(flags.system or ""))
        target = _tuned(given, required_tuning(setup.target) if tuned else None)
        check_setup(target.setup if tuned else setup)

        def defaults(path: str | None) -> Defaults:
            if path is None:
                return target
            winner = tuned_for(path) if tuned else None
            return _tuned(with_best_draft(path, given), winner)

        offering = Offering(defaults, lambda: any_model)
        for news in serving.serve(listener, access, client, offering, sessions, parallel, monitor):
            line.clear()
            if isinstance(news, Listening):
                ready = f"Ready at {news.address}/v1. Ctrl-C stops it."
                say(ready if news.is_ready else news.problem or "Loading…")
                continue
            exchanges.setdefault(news.number, Exchange(news.served)).apply(news.event)
            if exchanges[news.number].ended:
                say(_line(exchange := exchanges.pop(news.number), names_model=any_model))
                if exchange.run:
                    remember_in_background(exchange.run)
    raise CancelledError("Stopped.")


def _tuned(defaults: Defaults, winner: Configuration | None) -> Defaults:
    setup, options = defaults.setup, defaults.options
    if winner:
        setup, options = winner.applied_to(setup, options)
    return defaults._replace(setup=setup.trimmed_for(options.speculation), options=options)


def _line(exchange: Exchange, *, names_model: bool) -> str:
    """With none of its text."""
    route, run = " ".join(exchange.served.route.split()), exchange.run
    parts = [f"{exchange.arrived:%X} {route}: {exchange.status}."]
    if run and names_model:
        parts.append(f"Model: {exchange.model}. Draft: {exchange.draft or 'none'}.")
    if run and exchange.reading:
        parts.append(f"{exchange.reading}. Reply: {run_figures(run)}.")
    return " ".join([*parts, *exchange.remarks])
