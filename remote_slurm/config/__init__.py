"""From a JSON file to typed settings, and the schema that describes it."""
