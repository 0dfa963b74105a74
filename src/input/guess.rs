//! Guesses the sequence and the node from the columns' names and values.

use super::{
    Columns,
    columns::Plan,
    error::{Result, bail, quoted},
    header::{ACTIVITY, ACTOR, GROUP, KIND, MAYBE_NODE, NODE, SEQUENCE, Test, among},
};

/// In fewer rows than this, a real node column may well be constant, or never repeat.
const TELLING_ROWS: usize = 20;
/// Names that mean the node even where there is only one, as in EasyTPP's data of one dimension.
const SURE_NODE: [&str; 3] = [NODE, ACTIVITY, "eventtype typeevent"];

/// How many different values a column has.
#[derive(Clone, Copy)]
pub struct Spread {
    pub rows: usize,
    pub distinct: usize,
}

impl Spread {
    pub const UNKNOWN: Self = Self { rows: 0, distinct: 0 };
    /// That of a column which is fit for any role.
    pub const REPEATING: Self = Self { rows: TELLING_ROWS, distinct: 2 };

    /// Why the column cannot hold nodes.
    pub fn flaw(self) -> Option<&'static str> {
        match self {
            Self { rows: ..TELLING_ROWS, .. } => None,
            Self { distinct: 1, .. } => Some("is the same in every row"),
            // A log may hold a few rows twice.
            Self { rows, distinct } => (100 * distinct >= 99 * rows).then_some("is different in every row"),
        }
    }

    /// Too often for rows that were logged twice: in a tenth of them.
    fn repeats(self) -> bool {
        self.distinct < self.rows && 10 * self.distinct <= 9 * self.rows
    }
}

type Spreads<'a> = &'a dyn Fn(usize) -> Spread;

impl Plan {
    /// The columns, and warnings about those that could have been taken instead.
    pub fn guess(&self, spread: Spreads) -> Result<(Columns, Vec<String>)> {
        let (mut columns, mut warnings) = (self.columns.clone(), vec![]);
        if self.guesses_sequence {
            columns.sequence = self.sequence_among(&[&among(&[SEQUENCE]), &among(&[GROUP])], &columns, spread)?;
        }
        let needs_sequence = self.guesses_sequence && columns.sequence.is_none();
        if self.guesses_node {
            columns.node = self.guess_node(&columns, needs_sequence, spread, &mut warnings)?;
        }
        if needs_sequence {
            columns.sequence = match self.sequence_among(&[&among(&[ACTOR])], &columns, spread)? {
                None => self.sequence_from_id(spread)?,
                Some(actor) => {
                    let id = self.id().filter(|&id| !self.passed_over.contains(&id) && spread(id).repeats());
                    warnings.extend(id.map(|id| {
                        let [taken, id] = [actor, id].map(|column| self.header.listed(&[column]));
                        format!("{taken} was taken for the sequence, and {id} could be too (--sequence-column)")
                    }));
                    Some(actor)
                }
            };
        }
        if self.guesses_node && columns.node_column().is_some() {
            let mut others = self.possible_nodes(&columns.used());
            others.retain(|&other| spread(other).flaw().is_none());
            if !others.is_empty() {
                let (taken, others) = (self.header.listed(&[columns.node]), self.header.listed(&others));
                warnings.push(format!("{taken} was taken for the node, and {others} could be too (--node-column)"));
            }
        }
        Ok((columns, warnings))
    }

    pub fn node_candidates(&self) -> Vec<usize> {
        self.possible_nodes(&self.columns.with_roles())
    }

    fn possible_nodes(&self, taken: &[usize]) -> Vec<usize> {
        [self.node_ranks(taken, false), self.header.ranked(&[&among(&[MAYBE_NODE])], taken, true)].concat().concat()
    }

    pub fn sequence_candidates(&self) -> Vec<usize> {
        let named = self.header.ranked(&[&among(&[SEQUENCE, GROUP, ACTOR])], &self.columns.with_roles(), false);
        named.concat().into_iter().chain(self.id()).collect()
    }

    fn node_ranks(&self, taken: &[usize], needs_sequence: bool) -> Vec<Vec<usize>> {
        let rivals: &[&str] = if needs_sequence { &[KIND] } else { &[KIND, ACTOR] };
        // "event id" is the last resort, since it may only number the rows.
        let kind = |key: &str| key != "eventid" && among(rivals)(key);
        let tiers: [Test; 5] = [&among(&[NODE]), &among(&[ACTIVITY]), &kind, &among(&[ACTOR]), &among(&[KIND])];
        self.header.ranked(&tiers, taken, true)
    }

    fn guess_node(
        &self,
        columns: &Columns,
        needs_sequence: bool,
        spread: Spreads,
        warnings: &mut Vec<String>,
    ) -> Result<usize> {
        let (header, ranks) = (&self.header, self.node_ranks(&columns.with_roles(), needs_sequence));
        let by_name = ranks.first().map_or(&[][..], Vec::as_slice);
        if self.follows_training && by_name.len() == 1 {
            return Ok(by_name[0]);
        }
        let flaw = by_name.first().and_then(|&best| Some((header.listed(&[best]), spread(best).flaw()?)));
        // A flaw in the node's column is no reason to make nodes of the sequences.
        let mut actors = header.ranked(&[&among(&[ACTOR])], &columns.with_roles(), false).concat();
        actors.retain(|actor| needs_sequence && !by_name.contains(actor));
        let fit =
            |group: &Vec<usize>| without_flaws(group, spread).into_iter().filter(|it| !actors.contains(it)).collect();
        if let Some(fit) = ranks.iter().map(fit).find(|fit: &Vec<usize>| !fit.is_empty()) {
            warnings.extend(flaw.map(|(name, flaw)| format!("{name} is not the node, since it {flaw}")));
            return header.only(&fit, "node");
        }
        let (node, used) = (header.only(by_name, "node")?, columns.used());
        let is_all_there_is = (0..header.names.len()).all(|column| column == node || used.contains(&column));
        // --where may be what made it constant.
        if let Some((name, flaw)) = flaw.filter(|_| !used.contains(&node)) {
            let advice = "pass --node-column, which may be none for a plain list of times";
            if is_all_there_is || among(&SURE_NODE)(&header.keys[node]) {
                warnings.push(format!("{name} was taken for the node, though it {flaw} (--node-column)"));
            } else if actors.is_empty() {
                bail!("{name} is named like a node, but {flaw}: {advice}");
            } else {
                let actors = header.listed(&actors);
                bail!(
                    "{name} is named like a node, but {flaw}, and {actors} could be the sequence or the node: pass \
                     --sequence-column and --node-column, either of which may be none"
                );
            }
        }
        Ok(node)
    }

    fn sequence_among(&self, tiers: &[Test], columns: &Columns, spread: Spreads) -> Result<Option<usize>> {
        let taken = [columns.with_roles(), self.passed_over.clone()].concat();
        let Some(best) = self.header.ranked(tiers, &taken, false).into_iter().next() else { return Ok(None) };
        // Values only break a tie: a file may hold one sequence, or the first event of many.
        let fit = without_flaws(&best, spread);
        self.header.only(if fit.is_empty() { &best } else { &fit }, "sequence").map(Some)
    }

    fn id(&self) -> Option<usize> {
        self.header.own("id").filter(|id| !self.columns.with_roles().contains(id))
    }

    fn sequence_from_id(&self, spread: Spreads) -> Result<Option<usize>> {
        match self.id().filter(|id| !self.passed_over.contains(id)) {
            Some(id) if spread(id).repeats() => Ok(Some(id)),
            Some(id) if spread(id).flaw().is_none() => {
                let id = &self.header.names[id];
                let advice = format!("pass --sequence-column {id} or --sequence-column none");
                bail!("column {} may name sequences or rows: {advice}", quoted(id))
            }
            _ => Ok(None),
        }
    }
}

fn without_flaws(columns: &[usize], spread: Spreads) -> Vec<usize> {
    columns.iter().copied().filter(|&column| spread(column).flaw().is_none()).collect()
}
