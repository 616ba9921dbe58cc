"""`tools/dev package`: the Debian packages and the tarball."""
