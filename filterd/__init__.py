"""filterd: a spam filter daemon for Postfix, Sendmail and local relay testing."""
