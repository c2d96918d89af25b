"""From an envelope and a message to a Decision, for every front end alike."""
