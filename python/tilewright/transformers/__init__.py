"""`attn_implementation="tilewright"` for transformers. docs/guide/transformers.md is the manual.

Importing this registers it. `import tilewright` has that happen as soon as transformers loads its models' base class.
"""

from transformers.masking_utils import AttentionMaskInterface
from transformers.modeling_utils import AttentionInterface

from tilewright.transformers._forward import attention_forward
from tilewright.transformers._mask import create_mask

NAME = "tilewright"

AttentionInterface.register(NAME, attention_forward)
AttentionMaskInterface.register(NAME, create_mask)
