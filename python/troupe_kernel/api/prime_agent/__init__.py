"""Prime Agent's spelling of parts of the API, so that its prompts and skills carry over."""
