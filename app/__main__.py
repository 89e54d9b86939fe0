import os
import signal
import sys


def main() -> None:
    # An exception inside an import would be printed, swallowed or turned into an ImportError.
    # Work that must stop in good order takes Ctrl-C over while it runs.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, lambda *_: os._exit(130))
    # Nothing here uses BLAS, whose idle threads spin and reserve memory.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from .system.limits import process_limit

    limit = process_limit()  # now, since there may be no memory left for it later
    no_memory = f"Error: Memory ran out. {limit or 'Close other programs.'}\n".encode()
    try:
        from .protocol.pipe import ENGINE_FLAG

        # Each side imports only what it needs: the engine no Qt, and the commands no llama.cpp.
        if sys.argv[1:] == [ENGINE_FLAG]:
            from .worker.main import main as run
        else:
            from .cli.root import main as run
    except Exception as error:
        cause = (str(error).strip() or type(error).__name__).splitlines()[-1]
        sys.exit(f"Draftscope could not start: {cause}. {limit or 'Install it again.'}")
    try:
        run()
    except MemoryError:  # there was not even enough left to explain an earlier one
        os.write(2, no_memory)
        os._exit(1)


if __name__ == "__main__":
    main()
