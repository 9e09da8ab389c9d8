"""Output for people, which keeps whatever users wrote as plain text.

`text` formats single values, `tables` lays them out for a terminal, and `html` renders Jinja templates.
`charts` computes the geometry that charts.html draws. Both reports extend report.html.
"""
