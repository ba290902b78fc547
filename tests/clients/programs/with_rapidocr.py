import sys

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from rapidocr import RapidOCR

page = Image.new("RGB", (640, 200), "white")
ImageDraw.Draw(page).multiline_text(
    (20, 20), "Invoice 20417\nTotal due: 98.50", "black", ImageFont.load_default(48), spacing=30
)
result = RapidOCR()(np.array(page))
assert len(result.txts) == 2
np.savez(sys.argv[1], texts=result.txts, boxes=result.boxes, scores=result.scores)
