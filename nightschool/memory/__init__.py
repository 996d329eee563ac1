"""The search index of methods: building it, querying it, and choosing among what it finds."""
