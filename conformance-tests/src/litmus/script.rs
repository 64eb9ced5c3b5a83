//! What the models and the runner take: a [`Program`], or one that also has [`Work`] and batches.

use std::{fmt, iter, sync::Arc};

use super::{HostAction, Line, Name, Program, Statement, program::DEFAULT, work::Work};

/// Valid instructions, each with its line number.
#[derive(Clone)]
pub(super) struct Script(pub(super) Arc<[(usize, Instruction)]>);

#[derive(Clone, Debug)]
pub(super) enum Instruction {
    Statement(Statement),
    Work(Name, Work),
    /// The lines up to the matching `EndBatch` run inside a batch of this stream, whichever streams they are on.
    BeginBatch(Name),
    EndBatch,
}

impl Instruction {
    /// The stream that it is submitted to.
    pub(super) fn stream(&self) -> Option<&Name> {
        match self {
            Self::Statement(Statement::On(stream, _)) | Self::Work(stream, _) => Some(stream),
            Self::Statement(_) | Self::BeginBatch(_) | Self::EndBatch => None,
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
            _ => None,
        };
        self.lines().map(line).collect::<Option<_>>().map(Program)
    }

    /// The same lines, with each stream inside one batch from its declaration to the end.
    pub(super) fn wholly_batched(&self) -> Self {
        let (mut lines, mut batches) = (vec![(0, Instruction::BeginBatch(DEFAULT.into()))], 1);
        for (number, instruction) in self.lines() {
            lines.push((number, instruction.clone()));
            if let Instruction::Statement(Statement::Stream { name, .. }) = instruction {
                lines.push((number, Instruction::BeginBatch(name.clone())));
                batches += 1;
            }
        }
        let end = self.lines().last().map_or(1, |(number, _)| number + 1);
        lines.extend(iter::repeat_n((end, Instruction::EndBatch), batches));
        Self(lines.into())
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
        let mut depth = 0;
        self.lines().try_for_each(|(number, instruction)| {
            depth -= usize::from(matches!(instruction, Instruction::EndBatch));
            write!(f, "{number:3}  {}", "    ".repeat(depth))?;
            depth += usize::from(matches!(instruction, Instruction::BeginBatch(_)));
            match instruction {
                Instruction::Statement(statement) => writeln!(f, "{statement}"),
                Instruction::Work(stream, work) => writeln!(f, "{stream}: {work}"),
                Instruction::BeginBatch(stream) => writeln!(f, "{stream}: batch {{"),
                Instruction::EndBatch => writeln!(f, "}}"),
            }
        })
    }
}

impl fmt::Debug for Script {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\n{self}")
    }
}
