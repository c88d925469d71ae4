"""Terminal, Markdown, dashboard and Slack. They render, and decide nothing."""
