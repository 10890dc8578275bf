"""What a high value of each part of a score says of an image, in words for someone who has not read the docs."""

_PARTS_BY_MEANING = {
    "It has features that the known images lack": ("angle", "epa-angle", "residual"),
    "The classifier is torn between classes": ("entropy", "msp", "doubt"),
    "Many classes seem slightly possible": ("gen",),
    "No class responds strongly": ("base", "bats", "dice", "dice-react", "dml", "energy", "maxlogit", "react", "scale"),
    "It is far from every class's usual look": ("cosine", "mahalanobis", "mahalanobis++", "rmds++"),
    "Few known images resemble it": ("kernel", "knn"),
    "It is all texture, with no object": ("stage-flatness",),
    "Its textures and colours are unfamiliar": ("stage-distance",),
    "Its textures and colours suit no one class": ("stage-rmds",),
    "It is like images that were said not to belong": ("taught",),
    "A second model finds it far from every class": ("reference-cosine",),
    "A second model finds few known images like it": ("reference-kernel",),
}
MEANINGS = {part: meaning for meaning, parts in _PARTS_BY_MEANING.items() for part in parts}
