use std::{cmp::Ordering, fmt, io::Write};

use super::error::{Result, error};

/// An exact point on the file's clock: `digits` x 10^`exponent`. Dates are seconds since 1970.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C, packed(2))] // One is held for each row until the rows are sorted.
pub struct Time {
    digits: i128,
    exponent: i16,
}

/// Two digits short of what an `i128` holds, so only times of very different sizes cannot be aligned.
const MAX_DIGITS: i128 = 10i128.pow(36);
/// Keeps every difference finite.
const MAX_MAGNITUDE: f64 = 1e300;

const POWERS: [i128; 39] = {
    let (mut powers, mut i) = ([1; 39], 1);
    while i < powers.len() {
        powers[i] = powers[i - 1] * 10;
        i += 1;
    }
    powers
};

impl Time {
    pub fn from_i64(value: i64) -> Self {
        Self { digits: value.into(), exponent: 0 }
    }

    /// Takes the shortest decimal that gives `value`, so a float reads the same from memory as from text.
    pub fn from_f64(value: f64) -> Result<Self> {
        Self::parse(&format!("{value:e}"))
            .ok_or_else(|| error!("the time {value:e} is not a finite number below {MAX_MAGNITUDE:e}"))
    }

    /// For a clock of dates.
    pub fn from_unix_nanos(nanos: impl Into<i128>) -> Self {
        Self { digits: nanos.into(), exponent: -9 }.trimmed()
    }

    /// `self - earlier`, rounded only after the subtraction.
    pub fn since(self, earlier: Time) -> f64 {
        self.plus(Self { digits: earlier.digits.saturating_neg(), ..earlier })
            .map_or_else(|| self.to_f64() - earlier.to_f64(), Self::to_f64)
    }

    /// The nearest float.
    pub fn to_f64(self) -> f64 {
        let Self { digits, exponent } = self;
        if digits.unsigned_abs() < 1 << 53 && exponent.abs() <= 18 {
            // Both operands are exact, so the result is rounded once.
            let (digits, power) = (digits as i64 as f64, POWERS[exponent.unsigned_abs() as usize] as i64 as f64);
            return if exponent < 0 { digits / power } else { digits * power };
        }
        let mut text = std::io::Cursor::new([0; 48]);
        write!(text, "{digits}e{exponent}").expect("40 digits and an exponent fit");
        let text = str::from_utf8(&text.get_ref()[..text.position() as usize]).expect("ASCII");
        text.parse().expect("a number")
    }

    /// Reads `-12.5` or `1.25e9`. Digits past the 36th are dropped.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        let (mut digits, mut exponent, mut any_digit, mut in_fraction) = (0i128, 0i64, false, false);
        for (at, byte) in unsigned.bytes().enumerate() {
            match byte {
                b'0'..=b'9' if digits < MAX_DIGITS / 10 => {
                    digits = digits * 10 + i128::from(byte - b'0');
                    exponent -= i64::from(in_fraction);
                    any_digit = true;
                }
                b'0'..=b'9' => exponent += i64::from(!in_fraction),
                b'.' if !in_fraction => in_fraction = true,
                b'e' | b'E' => {
                    exponent += i64::from(unsigned[at + 1..].parse::<i16>().ok()?);
                    break;
                }
                _ => return None,
            }
        }
        let digits = if text.starts_with('-') { -digits } else { digits };
        let time = Self { digits, exponent: (exponent.abs() <= 400).then_some(exponent as i16)? };
        (any_digit && (exponent < 250 || time.to_f64().abs() < MAX_MAGNITUDE)).then_some(time)
    }

    /// `None` if the exact sum has too many digits.
    pub(super) fn plus(self, other: Time) -> Option<Self> {
        let exponent = self.exponent.min(other.exponent);
        Some(Self { digits: self.digits_at(exponent)?.checked_add(other.digits_at(exponent)?)?, exponent })
    }

    pub(super) fn rounded(self, decimals: u16) -> Self {
        let dropped = -i32::from(self.exponent) - i32::from(decimals);
        match POWERS.get(dropped.max(0) as usize) {
            Some(1) => self,
            Some(&power) => Self {
                digits: self.digits.saturating_add(power / 2).div_euclid(power),
                exponent: self.exponent + dropped as i16,
            },
            None => Self::default(),
        }
    }

    /// Whether it is as large as a Unix time, and was written with three to six digits and an exponent.
    pub(super) fn is_long_number_cut_short(self) -> bool {
        let Self { digits, exponent } = self;
        exponent > 0 && (100..1_000_000).contains(&digits) && self.to_f64() >= 1e9
    }

    pub(super) fn decimals(self) -> u16 {
        self.exponent.min(0).unsigned_abs()
    }

    pub(super) fn to_unix_nanos(self) -> Option<i128> {
        self.rounded(9).digits_at(-9)
    }

    /// Drops zeros from the end of the fraction, in threes.
    fn trimmed(self) -> Self {
        let Ok(mut digits) = i64::try_from(self.digits) else { return self };
        let mut exponent = self.exponent;
        while exponent <= -3 && digits % 1000 == 0 {
            (digits, exponent) = (digits / 1000, exponent + 3);
        }
        Self { digits: digits.into(), exponent }
    }

    fn digits_at(self, lower_exponent: i16) -> Option<i128> {
        if self.exponent == lower_exponent || { self.digits } == 0 {
            return Some(self.digits);
        }
        self.digits.checked_mul(*POWERS.get((self.exponent - lower_exponent) as usize)?)
    }
}

impl Ord for Time {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        let exponent = self.exponent.min(other.exponent);
        match (self.digits_at(exponent), other.digits_at(exponent)) {
            (Some(own), Some(others)) => own.cmp(&others),
            // The one that overflowed is the larger in size, so its sign decides.
            (None, _) => { self.digits }.cmp(&0),
            (_, None) => 0.cmp(&{ other.digits }),
        }
    }
}

impl PartialOrd for Time {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Time {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Time {}

/// A plain decimal with no zeros at the end of its fraction.
impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { digits, exponent } = *self;
        match POWERS.get(exponent.unsigned_abs() as usize) {
            _ if digits == 0 => f.write_str("0"),
            None => write!(f, "{digits}e{exponent}"),
            Some(_) if exponent >= 0 => write!(f, "{digits}{:0<zeros$}", "", zeros = exponent as usize),
            Some(_) => {
                let decimals = self.decimals() as usize;
                let text = format!("{:0width$}", digits.unsigned_abs(), width = decimals + 1);
                let (whole, fraction) = text.split_at(text.len() - decimals);
                let fraction = fraction.trim_end_matches('0');
                [if digits < 0 { "-" } else { "" }, whole, if fraction.is_empty() { "" } else { "." }, fraction]
                    .into_iter()
                    .try_for_each(|part| f.write_str(part))
            }
        }
    }
}
