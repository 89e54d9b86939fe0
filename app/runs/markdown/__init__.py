"""A reply's Markdown as a tree whose every shown character knows its place in the model's text.

`blocks.parse(text, origin)` gives a list of the blocks in `tree`. A renderer matches on their
classes: `BlockQuote` and `ItemList` hold further blocks, and `Paragraph`, `Heading` and the cells
of a `PipeTable` hold a flat list of inline pieces, each with all of its styles and its link.

    for block in parse(run.text_between(part.start, part.end), part.start):
        match block:
            case Paragraph(pieces=pieces): ...

A piece covers the offsets `start` to `end`, which `Run.token_at` turns into tokens. If a
`TextPiece` is verbatim, its character `i` is at `start + i`, so it can be cut wherever a token
ends. Any other piece, such as an entity or a formula, stands for its whole range.

All text is unescaped, and HTML is text like any other. A piece's `link` is empty or an address of
http, https or mailto. `typesetting.typeset` draws a `Formula`; where it cannot, show `source`.
"""
