"""Texts that tokenizers tend to get wrong."""

import random
import unicodedata

SENTENCES = [
    "",
    " ",
    "Hello, world! It's a test; they've said we'll see, and I'M sure HE'D agree.",
    "  two leading spaces, and three trailing   ",
    "tabs\tand\r\nWindows lines\n\n\nand a space before a break \n  indented\n",
    "def area(radius):\n    return 3.14159 * radius ** 2  # πr²\n",
    "1 22 333 4444 55555 1,000,000.25 ٣٤٥ ⅷ ½ ① １２３",
    "camelCaseWord HTTPServer snake_case_name path/to/file.txt\n/usr",
    "Größe, naïve café, Ångström, İstanbul, ǅungla, ſ'ſ",
    "cafe\u0301 A\u030a \u212b q\u0307\u0323 \u1e69 \u0958 \ufb01 ㈱ \u0344",
    "Быстрая лиса. Γρήγορη αλεπού. שועל מהיר. ثعلب سريع",
    "敏捷的狐狸。すばやいキツネ、ﾊﾝｶｸ。빠른 여우 \u1112\u1161\u11ab 가\u11a7",
    "तेज़ लोमड़ी สุนัขจิ้งจอก ፈጣን ቀበሮ",
    "🙂 👍🏽 👨\u200d👩\u200d👧 🇯🇵 ❤\ufe0f 𝔘𝔫𝔦 \U00020bb7",
    "no\u00a0break\u2003em\u3000wide\u2028line\u0085next \u180e  \u180ex\u200bzero\ufeff",
    "\x00\x01\x04\x0b\x0c\x1c\x1f\x7f\x80\u00ad\ufffd\uffff\U0010ffff",
    "▁already ▁▁marked Ġ Ċ <0x41>",
    "<s>one</s> <s> two </s>three<|im_start|>user\nhi<|im_end|>\n<|im_<|im_end|>",
    "a  <left>  b  <right>  c <word> d<word>e _<word> <word>é é<é> <e\u0301> <long><longer><longe",
]


def random_texts(count: int, seed: int) -> list[str]:
    """Scraps of SENTENCES, mixed with characters from all over Unicode."""
    generator = random.Random(seed)
    # Both sides' libraries know different versions of Unicode, but all of them know these.
    old = [chr(point) for point in range(0x3400) if unicodedata.ucd_3_2_0.category(chr(point)) != "Cn"]

    def scrap() -> str:
        kind = generator.randrange(4)
        if kind == 0:
            return "".join(generator.choices(old, k=generator.randint(1, 4)))
        if kind == 1:
            return "".join(generator.choices("  \n\r\t'", k=generator.randint(1, 4)))
        sentence = generator.choice(SENTENCES)
        start = generator.randint(0, len(sentence))
        return sentence[start : start + generator.randint(1, 20)]

    return ["".join(scrap() for _ in range(generator.randint(1, 10))) for _ in range(count)]
