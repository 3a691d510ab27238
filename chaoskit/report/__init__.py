"""The last stage of the pipeline: it turns a Report into text, and does nothing else.

`terminal`, `html`, `junit` and `markdown` each have a `render` for one format. `findings`, `grid` and `summary` hold
the parts that several formats share. Nothing here is public.
"""
