//! Gives the rows of a table to their sequences and nodes, once it is known which columns hold those.

use super::{
    Columns, EventsBuilder, InputError, Source,
    columns::Plan,
    error::Result,
    guess::Spread,
    survey::{Row, Survey},
};

/// The one node of a plain list of times.
const ONLY_NODE: &str = "event";
/// A guess is first tried on this many rows, and again each time they double.
const FIRST_LOOK: usize = 1024;

/// Where a row stands in its file, which gives its sequence if no column does. `Collector::next_group` gives numbers.
#[derive(Clone, Copy)]
pub enum Within {
    Table,
    List(u32),
    /// One whole sequence, which stays apart from any other of its name.
    Record(u32),
}

pub struct Rows {
    pub plan: Plan,
    /// While there is a survey, these lack the roles that are being guessed.
    pub columns: Columns,
    pub survey: Option<Survey>,
    /// The sequence of each list or record that has one, and of the table itself.
    group_sequences: Vec<Option<u32>>,
    table_sequence: Option<u32>,
    /// About the guess, once it is final.
    warnings: Option<Vec<String>>,
    /// From a row that was held. It waits for the end, so that no reader blames the row that it is at.
    failure: Option<InputError>,
    header_line: Option<u64>,
}

impl Rows {
    pub fn new(plan: Plan, header_line: Option<u64>) -> Self {
        let nodes = if plan.guesses_node { plan.node_candidates() } else { vec![] };
        let sequences = if plan.guesses_sequence { plan.sequence_candidates() } else { vec![] };
        // Most tables leave no choice, and their rows need not wait.
        let by_name = plan.guess(&|_| Spread::UNKNOWN).ok().map(|guess| guess.0).filter(|columns| {
            let is_used = |&column: &usize| column == columns.node || Some(column) == columns.sequence;
            nodes.iter().all(|&column| column == columns.node) && sequences.iter().all(is_used)
        });
        let given = plan.columns.sequence.into_iter().chain(plan.columns.node_column());
        Self {
            survey: by_name.is_none().then(|| Survey::new(given.chain(nodes).chain(sequences).collect())),
            columns: by_name.unwrap_or_else(|| plan.columns.clone()),
            plan,
            group_sequences: vec![],
            table_sequence: None,
            warnings: None,
            failure: None,
            header_line,
        }
    }

    /// Returns whether this row settled the guess.
    #[inline]
    pub fn push<'c>(&mut self, row: Row, cell: impl Fn(usize) -> &'c str, builder: &mut EventsBuilder) -> Result<bool> {
        let Some(survey) = &mut self.survey else {
            let cells = [self.columns.sequence, self.columns.node_column()].map(|column| column.map(&cell));
            return self.add(row, cells, builder).map(|()| false);
        };
        let held = survey.push(row, cell)?;
        Ok(held >= FIRST_LOOK && held.is_power_of_two() && self.settle_early(builder))
    }

    /// More rows cannot undo a guess whose columns have the best names and are already seen to be fit.
    fn settle_early(&mut self, builder: &mut EventsBuilder) -> bool {
        let Some(survey) = &self.survey else { return false };
        match (self.plan.guess(&|column| survey.spread(column)), self.plan.guess(&|_| Spread::REPEATING)) {
            (Ok(guess), Ok((best, _)))
                if guess.0 == best && (!self.plan.guesses_node || survey.spread(best.node).flaw().is_none()) =>
            {
                self.settle(guess, builder);
                true
            }
            _ => false,
        }
    }

    fn settle(&mut self, (columns, warnings): (Columns, Vec<String>), builder: &mut EventsBuilder) {
        let roles = [columns.sequence, columns.node_column()];
        (self.columns, self.warnings) = (columns, Some(warnings));
        if let Some(survey) = self.survey.take() {
            self.failure = survey.replay(roles, |row, cells| self.add(row, cells, builder)).err();
        }
    }

    #[inline]
    fn add(&mut self, row: Row, [sequence, node]: [Option<&str>; 2], builder: &mut EventsBuilder) -> Result<()> {
        let node = node.unwrap_or(ONLY_NODE);
        let (group, known) = match (row.within, sequence) {
            (Within::Table | Within::List(_), Some(name)) => return builder.push(name, row.time, node),
            (Within::Table, None) => (0, &mut self.table_sequence),
            (Within::List(group) | Within::Record(group), _) => {
                self.group_sequences.resize(self.group_sequences.len().max(group as usize + 1), None);
                (group, &mut self.group_sequences[group as usize])
            }
        };
        let sequence = match *known {
            Some(known) => known,
            None => *known.insert(builder.new_sequence(Some(sequence.unwrap_or(&(group + 1).to_string())))?),
        };
        builder.push_to(sequence, row.time, node)
    }

    /// Makes the guess if it is still open, and notes the columns in `source`.
    pub fn finish(mut self, builder: &mut EventsBuilder, source: &mut Source) -> Result<()> {
        if self.warnings.is_none() && !self.survey.as_ref().is_some_and(Survey::is_empty) {
            let spread = |column| match &self.survey {
                Some(survey) => survey.spread(column),
                None if column == self.columns.node => builder.node_spread(),
                None => Spread::UNKNOWN,
            };
            let guess = self.plan.guess(&spread).map_err(|error| error.at_line(self.header_line))?;
            self.settle(guess, builder);
        }
        source.columns = Some(self.columns.names(&self.plan.header.names));
        source.reading.roles = Some(self.plan.roles(&self.columns));
        source.warnings.extend(self.plan.differences(&self.columns).chain(self.warnings.into_iter().flatten()));
        self.failure.map_or(Ok(()), Err)
    }
}
