"""Other clients' protocols, as translations to and from Régie's own. No I/O."""
