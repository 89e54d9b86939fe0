import sys

from .protocol.pipe import ENGINE_FLAG


def main() -> None:
    # Each side imports only what it needs: the engine no Qt, and the commands no llama.cpp.
    if sys.argv[1:] == [ENGINE_FLAG]:
        from .worker.main import main as run
    else:
        from .cli.root import main as run
    run()


if __name__ == "__main__":
    main()
