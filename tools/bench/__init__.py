"""`tools/dev bench`: stock perftest on weft beside bare sockets."""
