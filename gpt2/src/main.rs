//! The command line. Texts go to standard output, one a line, and all else to standard error.

use std::{
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
    time::Instant,
};

use clap::{ArgGroup, Parser, ValueEnum, value_parser};
use gpt2::{Config, Folder, Generation, Model, RandomTensors, Result, Tensors};
use gpu_stream::{cpu::Cpu, prelude::*};
use gpu_stream_cuda::Cuda;

/// Continues a text with GPT-2, always by the most likely token.
#[derive(Parser)]
#[command(group(ArgGroup::new("job").required(true).args(["model", "random", "bench"])))]
struct Options {
    /// Where to run [default: cpu, or cuda with --bench]
    #[arg(long, value_enum)]
    backend: Option<BackendOption>,
    /// How many copies of the prompt to continue side by side
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(1..=256))]
    requests: u16,
    /// How many tokens to add, unless the model ends the text sooner
    #[arg(long, value_name = "N", default_value_t = 20)]
    tokens: usize,
    /// A folder with config.json, model.safetensors and tokenizer.json
    #[arg(long, value_name = "DIR", requires = "prompt")]
    model: Option<PathBuf>,
    /// Use random weights of distilgpt2's sizes. The prompt's bytes are its tokens, and tokens are printed as numbers
    #[arg(long)]
    random: bool,
    /// Time decoding on a GPU against the same work by hand
    #[arg(long, conflicts_with_all = ["requests", "tokens", "prompt"])]
    bench: bool,
    /// Print the benchmark as one JSON object a line
    #[arg(long, conflicts_with_all = ["model", "random"])]
    json: bool,
    /// The start of the text. It may be empty
    prompt: Option<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum BackendOption {
    /// The emulator
    Cpu,
    /// The first GPU. It needs a driver and cuBLAS
    Cuda,
}

fn main() -> ExitCode {
    let options = Options::parse();
    let lines = if options.bench { bench(&options) } else { texts(&options) };
    let Err(error) = lines.and_then(|lines| print(&lines)) else { return ExitCode::SUCCESS };
    note(&format!("error: {error}"));
    ExitCode::FAILURE
}

fn texts(options: &Options) -> Result<Vec<String>> {
    let prompt = options.prompt.as_deref().unwrap_or_default();
    let Some(folder) = &options.model else {
        let prompt = prompt.bytes().map(u32::from).collect();
        let texts = generate(options, &Config::for_random_weights(), &RandomTensors(0), prompt)?;
        return Ok(texts.iter().map(|text| Vec::from_iter(text.iter().map(u32::to_string)).join(" ")).collect());
    };
    let Folder { config, tokenizer, checkpoint } = Folder::open(folder)?;
    let texts = generate(options, &config, &checkpoint, tokenizer.encode(prompt)?)?;
    texts.iter().map(|text| Ok(one_line(&tokenizer.decode(text)?))).collect()
}

/// The prompt's tokens and those that follow, for each request.
fn generate(options: &Options, config: &Config, tensors: &dyn Tensors, mut prompt: Vec<u32>) -> Result<Vec<Vec<u32>>> {
    // An empty prompt starts as a new document does, with a token that is no part of the text.
    let start = usize::from(prompt.is_empty());
    if prompt.is_empty() {
        prompt.extend(config.bos_token_id.filter(|token| (*token as usize) < config.vocab_size));
    }
    config.length_of_text(prompt.len(), options.tokens)?;
    let prompts = vec![prompt; options.requests.into()];
    let texts = match options.backend {
        Some(BackendOption::Cuda) => generate_on::<Cuda>(config, tensors, &prompts, options.tokens),
        Some(BackendOption::Cpu) | None => generate_on::<Cpu>(config, tensors, &prompts, options.tokens),
    };
    Ok(texts?.into_iter().map(|mut text| text.split_off(start)).collect())
}

fn generate_on<B: Backend>(
    config: &Config,
    tensors: &dyn Tensors,
    prompts: &[Vec<u32>],
    new: usize,
) -> Result<Vec<Vec<u32>>> {
    let device = open::<B>()?;
    let queue = device.queue("gpt2")?;
    let model = Model::load(&queue, config, tensors)?;
    let mut generation = Generation::new(&model, &queue, prompts, new)?;
    queue.synchronize()?;

    let (start, mut steps) = (Instant::now(), 0);
    while !generation.is_done() {
        generation.step()?;
        steps += 1;
    }
    note(&format!(
        "{steps} steps in {:.1?}, {} of them from a cached graph",
        start.elapsed(),
        device.counters().batch_hits
    ));
    Ok(generation.tokens().map(Vec::from).collect())
}

fn bench(options: &Options) -> Result<Vec<String>> {
    if options.backend == Some(BackendOption::Cpu) {
        return Err(gpu_stream::Error::other("the benchmark needs `--backend cuda`: its baseline is cudarc").into());
    }
    let line =
        |row| if options.json { serde_json::to_string(row).expect("a row is plain data") } else { format!("{row}") };
    Ok(gpt2::bench::run(&open()?)?.iter().map(line).collect())
}

fn open<B: Backend>() -> Result<Device<B>> {
    Ok(Device::open(0).inspect(|device| note(&format!("device: {}", device.info())))?)
}

/// Escapes line breaks, the characters that control a terminal, and the backslash.
fn one_line(text: &str) -> String {
    let escape = |character: char| match character {
        '\\' | '\u{2028}' | '\u{2029}' => character.escape_default().to_string(),
        _ if character.is_control() => character.escape_default().to_string(),
        _ => character.to_string(),
    };
    text.chars().map(escape).collect()
}

/// Unlike `println!`, it does not panic if the reader has left, as `head` does.
fn print(lines: &[String]) -> Result<()> {
    match lines.iter().try_for_each(|line| writeln!(io::stdout(), "{line}")) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(gpu_stream::Error::other(format!("cannot print: {error}")).into())
        }
        _ => Ok(()),
    }
}

fn note(line: &str) {
    // If this fails, there is nowhere left to say so.
    let _ = writeln!(io::stderr(), "{line}");
}
