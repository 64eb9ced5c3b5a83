//! What the models and the runner take: a [`Program`], or one that also has [`Work`].

use std::{fmt, sync::Arc};

use super::{HostAction, Line, Name, Program, Statement, work::Work};

/// Valid instructions, each with its line number.
#[derive(Clone)]
pub(super) struct Script(pub(super) Arc<[(usize, Instruction)]>);

#[derive(Clone, Debug)]
pub(super) enum Instruction {
    Statement(Statement),
    Work(Name, Work),
}

impl Instruction {
    /// The stream that it is submitted to.
    pub(super) fn stream(&self) -> Option<&Name> {
        match self {
            Self::Statement(Statement::On(stream, _)) | Self::Work(stream, _) => Some(stream),
            Self::Statement(_) => None,
        }
    }

    pub(super) fn on_host(&self) -> Option<&HostAction> {
        match self {
            Self::Statement(Statement::Host(action)) => Some(action),
            _ => None,
        }
    }
}

impl From<Statement> for Instruction {
    fn from(statement: Statement) -> Self {
        Self::Statement(statement)
    }
}

impl Script {
    pub(super) fn lines(&self) -> impl Iterator<Item = (usize, &Instruction)> {
        self.0.iter().map(|(number, instruction)| (*number, instruction))
    }

    /// `None` if it has work that the file format does not.
    pub(super) fn to_program(&self) -> Option<Program> {
        let line = |(number, instruction): (usize, &Instruction)| match instruction {
            Instruction::Statement(statement) => Some(Line { number, statement: statement.clone() }),
            Instruction::Work(..) => None,
        };
        self.lines().map(line).collect::<Option<_>>().map(Program)
    }
}

impl From<&Program> for Script {
    fn from(program: &Program) -> Self {
        Self(program.lines().iter().map(|line| (line.number, line.statement.clone().into())).collect())
    }
}

/// As a litmus file if it can be one. Otherwise its lines are numbered, as nothing parses them.
impl fmt::Display for Script {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(program) = self.to_program() {
            return program.fmt(f);
        }
        self.lines().try_for_each(|(number, instruction)| match instruction {
            Instruction::Statement(statement) => writeln!(f, "{number:3}  {statement}"),
            Instruction::Work(stream, work) => writeln!(f, "{number:3}  {stream}: {work}"),
        })
    }
}

impl fmt::Debug for Script {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\n{self}")
    }
}
