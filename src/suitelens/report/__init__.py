"""Render results and findings as text, JSON, SARIF, GitHub annotations, Markdown and HTML."""
