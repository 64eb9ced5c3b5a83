//! Declarations of variables, registers and parameters, and their initialisers.

use super::{Class, Parser, Position, Type, Value, tokens::Token};
use crate::error::{LoadError, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StateSpace {
    Register,
    Parameter,
    Local,
    Shared,
    Global,
    Constant,
}

impl StateSpace {
    pub(crate) fn named(name: &str) -> Option<Self> {
        Some(match name {
            "reg" => Self::Register,
            "param" | "param::entry" | "param::func" => Self::Parameter,
            "local" => Self::Local,
            // Each block is a cluster of its own.
            "shared" | "shared::cta" | "shared::cluster" => Self::Shared,
            "global" | "tex" => Self::Global,
            "const" => Self::Constant,
            _ => return None,
        })
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Declaration<'a> {
    pub(crate) space: StateSpace,
    pub(crate) is_extern: bool,
    pub(crate) is_managed: bool,
    pub(crate) r#type: Type,
    /// The `n` of `.vn`, or one.
    pub(crate) vector: u32,
    /// A power of two.
    pub(crate) alignment: u32,
    pub(crate) name: &'a str,
    /// The `n` of `name<n>`.
    pub(crate) count: Option<u32>,
    /// The lengths of an array, outermost first. That one is zero if it is left open.
    dimensions: Vec<u64>,
    /// Where its name is.
    pub(crate) position: Position,
    /// Where its initialiser starts.
    pub(crate) initialiser: Option<Position>,
}

impl Declaration<'_> {
    /// One that borrows nothing.
    pub(super) fn without_name(self) -> Declaration<'static> {
        let Self {
            space,
            is_extern,
            is_managed,
            r#type,
            vector,
            alignment,
            count,
            dimensions,
            position,
            initialiser,
            ..
        } = self;
        Declaration {
            space,
            is_extern,
            is_managed,
            r#type,
            vector,
            alignment,
            name: "",
            count,
            dimensions,
            position,
            initialiser,
        }
    }

    pub(crate) fn element_bytes(&self) -> u64 {
        (self.r#type.bytes * self.vector).into()
    }

    /// How many rows a call passes it in.
    pub(crate) fn rows(&self) -> u64 {
        if self.space == StateSpace::Register {
            (self.r#type.rows() * self.vector).into()
        } else {
            self.bytes().div_ceil(4)
        }
    }

    /// It saturates, and so is past any limit if it overflows.
    pub(crate) fn bytes(&self) -> u64 {
        self.dimensions.iter().fold(self.element_bytes(), |bytes, len| bytes.saturating_mul(*len))
    }
}

impl<'a> Parser<'a> {
    /// Passes over `.visible` and its like, and says whether one was `.extern`.
    pub(super) fn linkage(&mut self) -> Result<bool> {
        let mut is_extern = false;
        while let Token::Directive(linkage @ ("extern" | "visible" | "weak" | "common")) = self.token {
            is_extern |= linkage == "extern";
            self.advance()?;
        }
        Ok(is_extern)
    }

    /// Passes over `.attribute(...)`, if that is next. Says whether it has `.managed`.
    pub(super) fn skip_attribute(&mut self) -> Result<bool> {
        let mut is_managed = false;
        if self.eat(Token::Directive("attribute"))? {
            self.expect_mark(b'(')?;
            self.list(b')', |parser| {
                is_managed |= parser.token == Token::Directive("managed");
                parser.advance()?;
                if parser.eat_mark(b'(')? { parser.skip_past(b')') } else { Ok(()) }
            })?;
        }
        Ok(is_managed)
    }

    /// All that stands before the name.
    fn specifiers(&mut self, is_extern: bool) -> Result<Declaration<'a>> {
        let space = if let Token::Directive(name) = self.token { StateSpace::named(name) } else { None };
        let space = space.ok_or_else(|| self.expected("a declaration"))?;
        let (mut r#type, mut vector, mut alignment, mut is_pointer) = (None, 1, None, false);
        self.advance()?;
        let mut is_managed = self.skip_attribute()?;
        while let Token::Directive(name) = self.token {
            let before = *self;
            self.advance()?;
            match name {
                // What follows `.ptr` is said of the memory that it points to.
                "align" if is_pointer => _ = self.count()?,
                "align" => alignment = Some(self.count()?),
                "ptr" => is_pointer = true,
                "v2" | "v4" | "v8" => vector = (name.as_bytes()[1] - b'0').into(),
                _ if is_pointer && StateSpace::named(name).is_some() => {}
                _ => r#type = Some(Type::named(name).ok_or_else(|| before.expected("a type"))?),
            }
            is_managed |= self.skip_attribute()?;
        }
        let r#type = r#type.ok_or_else(|| self.expected("a type"))?;
        let alignment = alignment.unwrap_or(r#type.bytes * vector);
        if !alignment.is_power_of_two() {
            return Err(self.error(format!("the alignment {alignment} is no power of two")));
        }
        let (name, count, dimensions, position, initialiser) = ("", None, Vec::new(), self.position, None);
        Ok(Declaration {
            space,
            is_extern,
            is_managed,
            r#type,
            vector,
            alignment,
            name,
            count,
            dimensions,
            position,
            initialiser,
        })
    }

    fn declarator(&mut self, mut declared: Declaration<'a>) -> Result<Declaration<'a>> {
        (declared.position, declared.name) = (self.position, self.word("a name")?);
        if self.eat_mark(b'<')? {
            declared.count = Some(self.count()?);
            self.expect_mark(b'>')?;
        }
        while self.eat_mark(b'[')? {
            let depth = self.deeper(declared.dimensions.len())?;
            declared.dimensions.push(if self.token == Token::Mark(b']') { 0 } else { self.integer(depth)? });
            self.expect_mark(b']')?;
        }
        Ok(declared)
    }

    /// A list of parameters in parentheses, if one is next.
    pub(crate) fn parameters(&mut self) -> Result<Vec<Declaration<'a>>> {
        let mut parameters = Vec::new();
        if self.eat_mark(b'(')? {
            self.list(b')', |parser| {
                parser.check_operand_count(parameters.len())?;
                let specifiers = parser.specifiers(false)?;
                parser.declarator(specifiers).map(|parameter| parameters.push(parameter))
            })?;
        }
        Ok(parameters)
    }

    /// The names of one statement, up to and including its semicolon.
    pub(super) fn declarations(&mut self, is_extern: bool) -> Result<Vec<Declaration<'a>>> {
        let (specifiers, mut all) = (self.specifiers(is_extern)?, Vec::new());
        self.list(b';', |parser| {
            parser.check_operand_count(all.len())?;
            let mut declared = parser.declarator(specifiers.clone())?;
            if parser.eat_mark(b'=')? {
                parser.check_initialiser(&mut declared)?;
            }
            all.push(declared);
            Ok(())
        })?;
        Ok(all)
    }

    /// Passes over an initialiser, and takes from it a length that was left open.
    fn check_initialiser(&mut self, declared: &mut Declaration<'a>) -> Result<()> {
        if declared.r#type.class == Class::Opaque {
            return self.skip_past(b'}');
        }
        if !matches!(declared.space, StateSpace::Global | StateSpace::Constant) {
            return Err(self.error("only .global and .const variables can have an initialiser"));
        }
        declared.initialiser = Some(self.position);
        let Counts { scalars, inner_lists } = self.initialiser(&mut |_, _, _| Ok(()))?;
        if let [open @ 0, inner @ ..] = &mut declared.dimensions[..] {
            let stride = inner.iter().fold(u64::from(declared.vector), |all, len| all.saturating_mul(*len));
            *open = scalars.div_ceil(stride.max(1)).max(inner_lists);
        }
        match scalars <= declared.bytes() / u64::from(declared.r#type.bytes) {
            true => Ok(()),
            false => Err(LoadError::invalid(declared.position.line, "the initialiser is longer than its variable")),
        }
    }

    /// Calls `visit` with the index, the value and the line of each scalar. Unlike C, the driver pads no inner list that is short.
    pub(crate) fn initialiser(&mut self, visit: &mut impl FnMut(u64, Value<'a>, u32) -> Result<()>) -> Result<Counts> {
        let mut counts = Counts::default();
        self.initialiser_item(0, &mut counts, visit).map(|()| counts)
    }

    fn initialiser_item(
        &mut self,
        depth: usize,
        counts: &mut Counts,
        visit: &mut impl FnMut(u64, Value<'a>, u32) -> Result<()>,
    ) -> Result<()> {
        if self.eat_mark(b'{')? {
            counts.inner_lists += u64::from(depth == 1);
            let depth = self.deeper(depth)?;
            return self.list(b'}', |parser| parser.initialiser_item(depth, counts, visit));
        }
        let (line, index) = (self.line(), counts.scalars);
        counts.scalars += 1;
        visit(index, self.expression(depth)?, line)
    }
}

/// What an initialiser has.
#[derive(Default)]
pub(crate) struct Counts {
    scalars: u64,
    /// Those directly within its outer braces.
    inner_lists: u64,
}
