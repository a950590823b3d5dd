"""From policy, history and evidence to advice. Pure."""
