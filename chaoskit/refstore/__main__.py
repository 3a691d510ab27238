"""The command line of the reference store's daemon. It opens the store, and hands it to daemon.py to serve.

python -m chaoskit.refstore DIRECTORY [--socket PATH | --port N | --probe]
"""

import argparse
import logging
import signal
import sys
from collections.abc import Sequence
from contextlib import closing

from chaoskit.refstore import Store, StoreError
from chaoskit.refstore.service import Service


def _parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m chaoskit.refstore", description="Serves the reference store.")
    parser.add_argument("directory")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--socket", metavar="PATH", help="listen on this Unix socket")
    where.add_argument("--port", type=int, default=0, help="listen on this loopback port (default: a free one)")
    where.add_argument("--probe", action="store_true", help="print the directory's format, without opening it")
    return parser.parse_args(arguments)


def main(arguments: Sequence[str], store_class: type[Store] = Store, service_class: type[Service] = Service) -> int:
    """Serves until SIGINT or SIGTERM, and returns the exit status. A mutant passes its own classes."""
    options = _parse(arguments)
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", datefmt="%Y-%m-%dT%H:%M:%S%z", level="INFO")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        if options.probe:
            print(store_class.probe(options.directory))
            return 0
        with store_class(options.directory) as store:
            # The HTTP server is slow to import, and an opener that is refused has no use for it.
            from chaoskit.refstore.daemon import serve

            logging.info("started on %s", options.directory)
            with closing(service_class(store)) as service:
                serve(service, options.socket, options.port)
    except (StoreError, OSError, OverflowError) as error:
        logging.error("cannot open %s: %s", options.directory, error)
        return 1
    except KeyboardInterrupt:
        pass  # Both signals arrive as this exception, and the store has been closed on its way here.
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
