//! Protobuf's wire format, for the fields of events. prost would measure each message before writing it.

pub(super) trait Wire {
    fn varint(&mut self, number: u64);
    fn number(&mut self, field: u32, number: u64);
    fn fixed(&mut self, field: u32, bits: u64);
    fn message(&mut self, field: u32, fill: impl FnOnce(&mut Self));
}

/// The bit of each byte that says that another follows.
const GO_ON: u64 = 0x8080_8080_8080_8080;

/// Gives each 7 of the low 56 bits a byte.
#[inline(always)]
fn spread(bits: u64) -> u64 {
    let bits = bits & 0xfff_ffff | (bits & 0xff_ffff_f000_0000) << 4;
    let bits = bits & 0x3fff_0000_3fff | (bits & 0xfff_c000_0fff_c000) << 2;
    bits & 0x007f_007f_007f_007f | (bits & 0x3f80_3f80_3f80_3f80) << 1
}

impl Wire for Vec<u8> {
    #[inline(always)]
    fn varint(&mut self, mut number: u64) {
        if number < 0x80 {
            return self.push(number as u8);
        }
        if number >> 56 != 0 {
            self.extend_from_slice(&(spread(number) | GO_ON).to_le_bytes());
            number >>= 56;
            if number < 0x80 {
                return self.push(number as u8);
            }
        }
        let (start, length) = (self.len(), number.ilog2() / 7 + 1);
        self.extend_from_slice(&(spread(number) | GO_ON >> 8 >> (64 - 8 * length)).to_le_bytes());
        self.truncate(start + length as usize);
    }

    #[inline(always)]
    fn number(&mut self, field: u32, number: u64) {
        self.varint(u64::from(field) << 3);
        self.varint(number);
    }

    #[inline(always)]
    fn fixed(&mut self, field: u32, bits: u64) {
        self.varint(u64::from(field) << 3 | 1);
        self.extend_from_slice(&bits.to_le_bytes());
    }

    #[inline(always)]
    fn message(&mut self, field: u32, fill: impl FnOnce(&mut Self)) {
        self.varint(u64::from(field) << 3 | 2);
        let place = self.len();
        self.push(0);
        fill(self);
        match self.len() - place - 1 {
            length @ ..0x80 => self[place] = length as u8,
            length => write_long_length(self, place, length),
        }
    }
}

#[cold]
fn write_long_length(bytes: &mut Vec<u8>, place: usize, length: usize) {
    let mut encoded = Vec::new();
    encoded.varint(length as u64);
    bytes.splice(place..=place, encoded);
}

#[cfg(test)]
mod tests {
    use super::Wire;
    use prost::encoding;

    proptest::proptest! {
        #[test]
        fn the_bytes_are_those_of_prost(bits: u64, shift in 0..64, field in 1..100u32, length in 0..20_000usize) {
            let (mut ours, mut theirs, number, content) = (Vec::new(), Vec::new(), bits >> shift, vec![7; length]);
            ours.number(field, number);
            encoding::uint64::encode(field, &number, &mut theirs);
            ours.fixed(field, bits);
            encoding::fixed64::encode(field, &bits, &mut theirs);
            ours.message(field, |it| it.extend(&content));
            encoding::bytes::encode(field, &content, &mut theirs);
            assert_eq!(ours, theirs);
        }
    }
}
