"""Fine-tune distilgpt2 on the lines of ./text.txt, and save it in ./tuned on the first node."""

import argparse
import hashlib
from pathlib import Path

from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    DataCollatorForLanguageModeling,
    Trainer,
    TrainingArguments,
)
from transformers.trainer_utils import get_last_checkpoint

MODEL = "distilbert/distilgpt2"
HERE = Path(__file__).parent
DEEPSPEED = {
    "train_micro_batch_size_per_gpu": "auto",
    "optimizer": {"type": "AdamW", "params": {"lr": "auto"}},
    "zero_optimization": {"stage": 2, "offload_optimizer": {"device": "cpu"}, "reduce_bucket_size": 5e7},
}

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=6)
parser.add_argument("--save-steps", type=int, default=0, help="Save a checkpoint so often, and resume from the last.")
parser.add_argument("--to", default="tuned", help="The folder for the model and its checkpoints.")
parser.add_argument("--local_rank", help="DeepSpeed's launcher passes it.")
args = parser.parse_args()
output = HERE / args.to
settings = TrainingArguments(
    output_dir=output,
    max_steps=args.steps,
    per_device_train_batch_size=2,
    learning_rate=2e-4,
    lr_scheduler_type="constant",
    logging_steps=1,
    save_strategy="steps" if args.save_steps else "no",
    save_steps=args.save_steps or 1,
    save_total_limit=2,
    disable_tqdm=True,
    deepspeed=DEEPSPEED,
)
tokenizer = AutoTokenizer.from_pretrained(MODEL)
tokenizer.pad_token = tokenizer.eos_token
trainer = Trainer(
    model=AutoModelForCausalLM.from_pretrained(MODEL),
    args=settings,
    train_dataset=[tokenizer(line) for line in (HERE / "text.txt").read_text().splitlines()],
    data_collator=DataCollatorForLanguageModeling(tokenizer, mlm=False),
)
trainer.train(resume_from_checkpoint=get_last_checkpoint(output) if args.save_steps and output.is_dir() else None)
trainer.save_model()
if trainer.is_world_process_zero():
    weights = hashlib.sha256((output / "model.safetensors").read_bytes()).hexdigest()
    print(f"Trained on {settings.world_size} ranks. The weights have the hash {weights[:16]}.")
