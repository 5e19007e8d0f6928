"""What a rule or a parameter adds to a fit, through the hooks of a `Feature`."""
