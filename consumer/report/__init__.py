"""One self-contained HTML page about a campaign. The simulator's page shares its parts."""
