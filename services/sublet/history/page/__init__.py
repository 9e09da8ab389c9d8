"""The live page: `watch` follows an installation, `view` draws it, and `server` hands it to browsers."""
