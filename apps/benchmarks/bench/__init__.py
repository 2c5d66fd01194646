"""Times Jumar beside other runtimes."""
