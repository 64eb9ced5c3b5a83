//! The link to the command. It is found beside this library, so it holds in a process that has lost its environment.

use std::{
    env, fs,
    fs::File,
    io::Write,
    path::{Path, PathBuf},
    process,
    sync::LazyLock,
};

use super::{
    loaded::Loaded,
    protocol::{MESSAGES_FILE, Message, SETTINGS_FILE, Settings, print_notice},
};

struct Channel {
    settings: Settings,
    messages: PathBuf,
}

/// `None` if the library was loaded without the command.
static CHANNEL: LazyLock<Option<Channel>> = LazyLock::new(|| {
    let folder = Loaded::this_library().path.parent()?;
    let settings = serde_json::from_slice(&fs::read(folder.join(SETTINGS_FILE)).ok()?).ok()?;
    Some(Channel { settings, messages: folder.join(MESSAGES_FILE) })
});

#[used]
// SAFETY: the loader calls each function of this section, and this one reads no argument.
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = announce_process;

extern "C" fn announce_process() {
    let program = env::args_os().next().unwrap_or_default();
    let program = Path::new(&program).file_name().unwrap_or_default().to_string_lossy().into_owned();
    send(&Message::Loaded { process: process::id(), program });
}

pub fn settings() -> &'static Settings {
    static DEFAULT: LazyLock<Settings> = LazyLock::new(Settings::default);
    CHANNEL.as_ref().map_or_else(|| &*DEFAULT, |channel| &channel.settings)
}

/// Prints what no command is there to take.
pub fn send(message: &Message) {
    if CHANNEL.as_ref().is_some_and(|channel| append(&channel.messages, message).is_ok()) {
        return;
    }
    match message {
        Message::Finding(finding) => finding.print(),
        Message::Notice(text) => print_notice(text),
        Message::Loaded { .. } | Message::Span(_) => {}
    }
}

fn append(path: &Path, message: &Message) -> std::io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    // Opened each time, as a program may close descriptors that it does not know.
    File::options().append(true).open(path)?.write_all(&line)
}
