import json
import os

os.environ["HF_HUB_OFFLINE"] = "1"

import peft
import pytest
import tokenizers
import torch
import transformers
from safetensors.torch import load_file

import waypost
from support.cli_helpers import as_json, waypost_says
from waypost import Checkpoint, UsageError, tune
from waypost.tune.integration.transformers import prepare_trainer

TOKENS = torch.arange(8).view(2, 4)
SIZES = {"vocab_size": 16, "hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
SIZES |= {"num_attention_heads": 2, "num_key_value_heads": 2}
ADAPTERS = {
    "lora": lambda: peft.LoraConfig(r=2, task_type="CAUSAL_LM", modules_to_save=["norm"]),
    "dora": lambda: peft.LoraConfig(r=2, target_modules=["q_proj", "embed_tokens"], use_dora=True),
    "prefix": lambda: peft.PrefixTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2),
}


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.chdir(tmp_path)


def llama(tied=True):
    torch.manual_seed(0)
    config = transformers.LlamaConfig(**SIZES, tie_word_embeddings=tied)
    return transformers.LlamaForCausalLM(config)


def stored_base():
    llama(tied=False).save_pretrained("base")
    return transformers.AutoModelForCausalLM.from_pretrained(os.path.abspath("base"))


def train(model, steps=2, **others):
    """Returns the checkpoint of each step."""
    optimizer = torch.optim.Adam(model.parameters(), 0.05)
    with waypost.CheckpointManager("run", waypost.CheckpointConfig(checkpoint_frequency=1)) as run:
        run.track(model=model, optimizer=optimizer, **others)
        for _ in run.steps(steps):
            optimizer.zero_grad()
            getattr(model, "_orig_mod", model)(TOKENS, labels=TOKENS).loss.backward()
            optimizer.step()
            run.report({})
    return run.checkpoints()


def assert_same_outputs(loaded, model):
    assert loaded.eval()(TOKENS).logits.equal(model.eval()(TOKENS).logits)


def load_whole(folder):
    model, news = transformers.AutoModelForCausalLM.from_pretrained(
        folder, output_loading_info=True
    )
    assert not any(news.values()), news
    return model


def test_a_tracked_model_exports_with_its_ties_dtype_and_configs_and_no_wrapper():
    model = llama().bfloat16()
    model.resize_token_embeddings(20, mean_resizing=False)
    model.generation_config.max_new_tokens = 3
    saved = train(torch.compile(model, backend="eager"))
    weights = saved[-1].to_safetensors("out")
    model.save_pretrained("theirs")
    assert sorted(os.listdir("out")) == sorted(os.listdir("theirs"))
    assert load_file(weights).keys() == load_file("theirs/model.safetensors").keys()
    loaded = load_whole("out")
    assert_same_outputs(loaded, model)
    assert loaded.lm_head.weight is loaded.model.embed_tokens.weight
    assert loaded.config.architectures == ["LlamaForCausalLM"]
    assert loaded.generation_config.max_new_tokens == 3
    flat = load_file(saved[-1].to_safetensors("flat.safetensors", key="model"))
    assert flat.keys() == model.state_dict().keys()

    average = Checkpoint.average(saved, key="model")
    average.to_safetensors("mean")
    average.load_into({"model": model})
    assert_same_outputs(load_whole("mean"), model)


def test_a_data_parallel_wrapper_is_not_exported_but_a_users_own_module_is():
    model, own = llama(), torch.nn.ModuleDict({"module": llama()})
    (saved,) = train(torch.nn.DataParallel(model), 1, own=own)
    saved.to_safetensors("out")
    assert_same_outputs(load_whole("out"), model)
    assert load_file(saved.to_safetensors("own", key="own")).keys() == own.state_dict().keys()


def test_a_mixture_of_experts_loads_though_its_own_files_have_other_names():
    config = transformers.MixtralConfig(**SIZES, num_local_experts=2)
    model = transformers.MixtralForCausalLM(config)
    train(model, 1)[-1].to_safetensors("out")
    assert_same_outputs(load_whole("out"), model)


@pytest.mark.filterwarnings("ignore:Setting `save_embedding_layers`")
@pytest.mark.parametrize("kind", ADAPTERS)
def test_a_resumed_adapter_exports_as_peft_saves_it(kind):
    train(peft.get_peft_model(stored_base(), ADAPTERS[kind]()), 1)
    model = peft.get_peft_model(stored_base(), ADAPTERS[kind]())
    weights = train(model)[-1].to_safetensors("out")
    assert sorted(os.listdir("out")) == ["adapter_config.json", "adapter_model.safetensors"]
    auto = peft.AutoPeftModel if kind == "dora" else peft.AutoPeftModelForCausalLM
    assert_same_outputs(auto.from_pretrained("out"), model)
    model.save_pretrained("theirs")
    torch.testing.assert_close(load_file(weights), load_file("theirs/adapter_model.safetensors"))


def test_named_adapters_and_a_grown_vocabulary_are_exported():
    base = stored_base()
    base.resize_token_embeddings(20, mean_resizing=False)
    model = peft.get_peft_model(base, ADAPTERS["lora"](), adapter_name="french")
    model.add_adapter("german", ADAPTERS["lora"]())
    train(model)[-1].to_safetensors("out")
    assert sorted(os.listdir("out")) == ["french", "german"]
    base = transformers.AutoModelForCausalLM.from_pretrained("base")
    base.resize_token_embeddings(20, mean_resizing=False)
    assert_same_outputs(peft.PeftModel.from_pretrained(base, "out/french"), model)


def test_an_adapter_that_transformers_added_is_exported():
    model = stored_base()
    model.add_adapter(peft.LoraConfig(r=2, target_modules=["v_proj"]))
    train(model)[-1].to_safetensors("out")
    assert_same_outputs(transformers.AutoModelForCausalLM.from_pretrained("out"), model)


def test_a_choice_of_models_and_a_folder_that_would_mislead_are_named(tmp_path, caplog):
    teacher = llama(tied=False)
    (saved,) = train(llama(), 1, others={"teacher": teacher})
    assert any("teacher" in name for name in load_file(saved.to_safetensors("plain")))
    assert "several models: 'model', 'others/teacher'" in caplog.text
    saved.to_safetensors("out", key="others/teacher")
    assert_same_outputs(load_whole("out"), teacher)
    (tmp_path / "out/adapter_model.safetensors").touch()
    with pytest.raises(UsageError, match="would load instead"):
        saved.to_safetensors("out", key="model")
    with pytest.raises(UsageError, match="holds a checkpoint"):
        saved.to_safetensors(saved.path, key="model")


def test_a_config_that_is_not_json_fails_the_export_and_not_the_save():
    model = llama()
    model.config.hook = object()
    (saved,) = train(model, 1)
    with pytest.raises(UsageError, match=r"not JSON serializable.*save_pretrained"):
        saved.to_safetensors("out")


def test_a_users_own_files_are_not_taken_for_a_models(tmp_path):
    (tmp_path / "own").mkdir()
    for name in ("config.json", "model.safetensors", "optimizer.pt"):
        (tmp_path / "own" / name).write_text('{"lr": 0.1}')
    with pytest.raises(UsageError, match="holds files, not a dict"):
        Checkpoint("own").to_safetensors("out")


def with_trainer(config):
    model = transformers.AutoModelForCausalLM.from_pretrained(config["base"])
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0, "cat": 1}, unk_token="?"))
    trainer = transformers.Trainer(
        model=peft.get_peft_model(model, ADAPTERS["lora"]()) if config["lora"] else model,
        args=transformers.TrainingArguments(
            "output", max_steps=1, learning_rate=0.05, use_cpu=True, disable_tqdm=True
        ),
        train_dataset=[{"input_ids": row, "labels": row} for row in TOKENS],
        data_collator=transformers.default_data_collator,
        processing_class=transformers.PreTrainedTokenizerFast(tokenizer_object=words),
    )
    prepare_trainer(trainer).train()
    torch.save(trainer.model.eval()(TOKENS).logits, f"{config['base']}/logits-{config['lora']}")


def test_the_command_exports_a_trainers_model_and_tokenizer_without_its_optimizer(tmp_path):
    space = {"base": stored_base().name_or_path, "lora": tune.grid_search([False, True])}
    waypost.init(num_cpus=1)
    try:
        run = tune.RunConfig(name="search", storage_path=str(tmp_path), verbose=0)
        results = tune.Tuner(with_trainer, param_space=space, run_config=run).fit()
    finally:
        waypost.shutdown()
    for result in results:
        out = f"out-{result.config['lora']}"
        waypost_says("export", "search", result.metrics["trial_id"], "-o", out)
        assert not [name for name in os.listdir(out) if name.endswith((".pt", ".pth", ".bin"))]
        loaded = transformers.AutoModelForCausalLM.from_pretrained(out)
        expected = torch.load(f"base/logits-{result.config['lora']}")
        torch.testing.assert_close(loaded(TOKENS).logits, expected)
        assert transformers.AutoTokenizer.from_pretrained(out)("cat")["input_ids"] == [1]
        weights = load_file(result.checkpoint.to_safetensors(f"{out}-again"))
        assert load_file(result.checkpoint.to_safetensors(f"{out}.safetensors")).keys() == set(
            weights
        )
        assert len(as_json("inspect", result.checkpoint.path)["entries"]) == len(weights)
        assert "optimizer.pt" in os.listdir(f"{result.checkpoint.to_directory('all')}/checkpoint")
    with open("out-False/config.json") as file:
        assert json.load(file)["model_type"] == "llama"


def test_an_adapter_in_compiled_layers_is_exported_whole_and_other_training_is_named(caplog):
    model = peft.get_peft_model(stored_base(), peft.LoraConfig(r=2, init_lora_weights=False))
    inner = model.base_model.model.model
    plain, inner.layers[0] = inner.layers[0], torch.compile(inner.layers[0], backend="eager")
    inner.norm.weight.requires_grad_(True)
    with waypost.CheckpointManager("run") as run:
        run.track(model=model, head=torch.nn.Linear(1, 1))
        list(run.steps(1))
    inner.layers[0] = plain
    waypost_says("export", "run", "-o", "out")
    assert_same_outputs(peft.AutoPeftModel.from_pretrained("out"), model)
    assert "lacks 1 trained tensors" in caplog.text and "leaves out 'head'" in caplog.text
    waypost_says("export", "run", "-o", "whole", "--format", "directory")
    assert Checkpoint("whole").step == 1
