//! Protobuf's wire format, for the fields of events. prost would measure each message before writing it.

pub(super) trait Wire {
    fn varint(&mut self, number: u64);
    fn number(&mut self, field: u32, number: u64);
    fn fixed(&mut self, field: u32, bits: u64);
    fn message(&mut self, field: u32, fill: impl FnOnce(&mut Self));
}

impl Wire for Vec<u8> {
    #[inline(always)]
    fn varint(&mut self, mut number: u64) {
        if number < 0x80 {
            return self.push(number as u8);
        }
        let (start, mut length) = (self.len(), 1);
        self.extend_from_slice(&[0; 10]);
        for byte in &mut self[start..start + 10] {
            *byte = number as u8 | if number < 0x80 { 0 } else { 0x80 };
            number >>= 7;
            if number == 0 {
                break;
            }
            length += 1;
        }
        self.truncate(start + length);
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
