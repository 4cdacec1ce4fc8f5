"""Reading an environment's records, and what is made from them: replays, set-ups, reports."""
