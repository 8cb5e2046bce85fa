"""Builds, saves, loads and runs the example model: python run_engine.py model.onnx out.engine"""

import sys

import numpy as np

import burnish


def main(model_path: str, engine_path: str) -> None:
    smallest, usual, largest = (1, 3, 64, 64), (2, 3, 64, 64), (8, 3, 64, 64)
    engine = burnish.build(model_path, fp16=True, shapes={"image": (smallest, usual, largest)})
    engine.save(engine_path)

    engine = burnish.load(engine_path)
    images = np.stack([np.full((3, 64, 64), shade, np.float32) for shade in (-1, 1)])
    probabilities = engine.run({"image": images})["probabilities"]
    for index, row in enumerate(probabilities):
        print(f"image {index}: class {row.argmax()}, probability {row.max():.3f}")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
