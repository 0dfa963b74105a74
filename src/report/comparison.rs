//! The page that compares models.

use super::html::{self, SCORE_GUIDE, columns, figure, page, paragraph, score, score_titles, section, table};
use super::plot::{Learning, colour, error_bars, learning_curves};
use super::statistics::Estimate;
use super::text::{escaped, rounded, shortened};
use super::trials::{Summary, Trial, summarise};

/// Means with error bars, paired differences from the first model, and validation curves.
pub fn comparison_page(title: &str, unit: &str, trials: &[Trial]) -> String {
    let (models, titles) = (summarise(trials), score_titles(unit));
    let Some((base, others)) = models.split_first() else { return page(title, &paragraph("No trial has finished.")) };
    let scores_table = |models: &[Summary], scores: fn(&Summary) -> [Estimate; 6]| {
        let row =
            |model: &Summary| [html::name(&model.first.model)].into_iter().chain(scores(model).map(score)).collect();
        table(&[&["Model".into()][..], &titles].concat(), models.iter().map(row))
    };
    let charts = titles.iter().enumerate().map(|(metric, title)| {
        let rows: Vec<_> = models.iter().map(|model| (model.first.model.as_str(), model.scores[metric])).collect();
        figure(title, &error_bars(&rows))
    });
    let means = scores_table(&models, |model| model.scores) + &columns(&charts.collect::<Vec<_>>());
    let text = format!("Means over the repeats; ± and bars show one standard error. {SCORE_GUIDE}");
    let mut markup = section("Test scores", &text, &means);
    if !others.is_empty() {
        let text = format!(
            "Each model's score less that of {} in the same repeat, with the standard error of that difference. \
             Pairing removes what the repeats share. A difference under two or three standard errors may be noise.",
            base.first.model
        );
        markup += &section("Paired differences", &text, &scores_table(others, |model| model.differences));
    }
    page(title, &(markup + &training_section(&models)))
}

fn training_section(models: &[Summary]) -> String {
    let rows = models.iter().map(|Summary { first, repeats, seconds, .. }| {
        let (setting, epochs) = (escaped(&shortened(&first.setting, 100)), first.history.len().to_string());
        vec![html::name(&first.model), setting, epochs, repeats.to_string(), rounded(*seconds, 3)]
    });
    let mut markup = table(&["Model", "Setting", "Epochs", "Repeats", "Mean seconds"], rows);
    let lines = models.iter().enumerate().map(|(index, Summary { first, .. })| {
        let values = first.history.iter().filter_map(|epoch| Some((epoch, epoch.valid_log_likelihood?)));
        (first.model.as_str(), colour(index), values.collect())
    });
    let lines: Vec<Learning> = lines.filter(|line: &Learning| !line.2.is_empty()).collect();
    if !lines.is_empty() {
        markup += &learning_curves("validation log-likelihood", &lines);
    }
    section("Training", "Settings, epochs and curves are those of each model's first repeat.", &markup)
}
