"""The daily digest of held mail, and the page that its link opens."""
