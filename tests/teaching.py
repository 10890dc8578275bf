"""Traffic for the tiny model, and a person who answers from the files' names."""

import io

from benchmarks.inputs import encoded
from PIL import Image

from helpers import in_process_oodgate, tiny_photo

TINTS = "red", "green", "blue"


def hazy(seed):
    """An unknown kind that is near enough to the known images for most of it to get past the gate."""
    return encoded(Image.open(io.BytesIO(tiny_photo(seed))).point(lambda level: 0.72 * level + 60), quality=90)


def saved(folder, images):
    for name, image in images.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(image)
    return folder


def by_tint(folder, seeds):
    return saved(folder, {f"{TINTS[seed % 3]}/{seed}.jpg": tiny_photo(seed) for seed in seeds})


def traffic(folder, first_seed, known, unknown):
    seeds = range(first_seed, first_seed + known + unknown)
    images = {f"known-{seed}.jpg": tiny_photo(seed) for seed in seeds[:known]}
    return saved(folder, images | {f"hazy-{seed}.jpg": hazy(seed) for seed in seeds[known:]})


def answer(answers, paths):
    rows = [f"{path},no,haze\n" if "hazy-" in str(path) else f"{path},yes,\n" for path in paths]
    answers.write_text((answers.read_text() if answers.exists() else "path,belongs,label\n") + "".join(rows))


def next_questions(bundle, images, answers, *options, count=20):
    given = "--bundle", bundle, "--images", images, "--answers", answers
    return in_process_oodgate("review", *given, "--next", count, *options).stdout.splitlines()


def review(bundle, images, answers, *options, screens=100):
    for _ in range(screens):
        if not (paths := next_questions(bundle, images, answers, *options)):
            return
        answer(answers, paths)
