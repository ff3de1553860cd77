"""Terminal, HTML, Markdown and JSON renderings."""
