"""One offline HTML page, with no script, that shows where a model's time and memory go."""
