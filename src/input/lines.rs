use std::{collections::VecDeque, io::BufRead};

use super::{
    InputError,
    error::{Result, error},
    limits,
};

/// Numbered lines of bounded length, with any kind of line end, and a way to look ahead.
pub struct Lines<'a> {
    reader: Box<dyn BufRead + 'a>,
    ahead: VecDeque<String>,
    after_return: bool,
    /// The current line, and its number from 1.
    pub text: String,
    pub number: u64,
    /// Whether the text stopped within a word or a number.
    pub open_end: bool,
}

impl<'a> Lines<'a> {
    pub fn new(reader: Box<dyn BufRead + 'a>) -> Self {
        Self { reader, ahead: VecDeque::new(), after_return: false, text: String::new(), number: 0, open_end: false }
    }

    /// Moves to the next line, if there is one.
    pub fn advance(&mut self) -> Result<bool> {
        let next = match self.ahead.pop_front() {
            None => {
                let buffer = std::mem::take(&mut self.text);
                self.read(buffer)?
            }
            line => line,
        };
        let Some(line) = next else { return Ok(false) };
        (self.text, self.number) = (line, self.number + 1);
        Ok(true)
    }

    pub fn skip(&mut self, count: usize) -> Result<()> {
        (0..count).try_for_each(|_| self.advance().map(drop))
    }

    /// The line that comes `distance` lines after the next one.
    pub fn peek(&mut self, distance: usize) -> Result<Option<&str>> {
        while self.ahead.len() <= distance {
            let Some(line) = self.read(String::new())? else { return Ok(None) };
            self.ahead.push_back(line);
        }
        Ok(Some(&self.ahead[distance]))
    }

    /// The next few lines, enough to tell the layout by.
    pub fn sample(&mut self) -> Result<Vec<&str>> {
        let (mut count, mut bytes) = (0, 0);
        while count < 200 && bytes < 1 << 20 {
            let Some(line) = self.peek(count)? else { break };
            (count, bytes) = (count + 1, bytes + line.len());
        }
        Ok(self.ahead.iter().take(count).map(String::as_str).collect())
    }

    fn read(&mut self, buffer: String) -> Result<Option<String>> {
        let number = self.number + self.ahead.len() as u64 + 1;
        let mut line = buffer.into_bytes();
        line.clear();
        loop {
            let mut bytes = self.reader.fill_buf().map_err(|error| InputError::from(error).at_line(number))?;
            if bytes.is_empty() {
                let Some(last) = line.last() else { return Ok(None) };
                self.open_end = last.is_ascii_alphanumeric() || *last == b'.';
                break;
            }
            let skipped = usize::from(std::mem::take(&mut self.after_return) && bytes[0] == b'\n');
            bytes = &bytes[skipped..];
            let end = memchr::memchr2(b'\n', b'\r', bytes);
            line.extend_from_slice(&bytes[..end.unwrap_or(bytes.len())]);
            self.after_return = end.is_some_and(|end| bytes[end] == b'\r');
            let used = skipped + end.map_or(bytes.len(), |end| end + 1);
            self.reader.consume(used);
            if line.len() > limits::LINE_BYTES {
                return Err(error!("the line is over the limit of {} MiB", limits::LINE_BYTES >> 20).at_line(number));
            }
            if end.is_some() {
                break;
            }
        }
        String::from_utf8(line).map(Some).map_err(|_| error!("the line is not UTF-8").at_line(number))
    }
}

/// "# text" or "% text". "#word" is not a comment, since it may be a hashtag.
pub fn comment(line: &str) -> Option<&str> {
    let text = line.strip_prefix(['#', '%'])?.trim_start_matches(['#', '%']);
    (text.is_empty() || text.starts_with(char::is_whitespace)).then(|| text.trim_start())
}
