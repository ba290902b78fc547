//! Giving each buffer of a run an offset, so that buffers that live at one time never overlap.

use sardonyx_tensor::ALIGNMENT;

/// A range of bytes in the memory that one segment reserved.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place {
    pub extent: usize,
    pub offset: usize,
    pub len: usize,
}

impl Place {
    fn is_followed_by(&self, next: &Self) -> bool {
        self.extent == next.extent && self.offset + self.len == next.offset
    }
}

/// A best-fit allocator of offsets. Each segment adds one extent, which grows while the segment is laid out;
/// earlier extents are fixed, since live buffers never move, but their holes are used.
#[derive(Debug, Default)]
pub(crate) struct Layout {
    /// Sorted, and never adjacent.
    holes: Vec<Place>,
    extent: usize,
    extent_len: usize,
}

impl Layout {
    pub fn with_capacity(holes: usize) -> Self {
        Self { holes: Vec::with_capacity(holes), ..Self::default() }
    }

    /// Starts an empty extent after those of `previous`.
    pub fn restart(&mut self, previous: Option<&Self>) {
        self.holes.clear();
        self.holes.extend(previous.iter().flat_map(|previous| &previous.holes));
        self.extent = previous.map_or(0, |previous| previous.extent + 1);
        self.extent_len = 0;
    }

    /// The bytes that the newest extent needs.
    pub fn extent_len(&self) -> usize {
        self.extent_len
    }

    /// Finds room for `bytes`; `None` if the extent would outgrow the address space.
    pub fn allocate(&mut self, bytes: usize) -> Option<Place> {
        let len = bytes.checked_next_multiple_of(ALIGNMENT)?;
        let fits = self.holes.iter().enumerate().filter(|(_, hole)| hole.len >= len && len > 0);
        if let Some((index, &hole)) = fits.min_by_key(|(_, hole)| hole.len) {
            if hole.len == len {
                self.holes.remove(index);
            } else {
                self.holes[index] = Place { offset: hole.offset + len, len: hole.len - len, ..hole };
            }
            return Some(Place { len, ..hole });
        }
        let end = Place { extent: self.extent, offset: self.extent_len, len };
        let offset = self
            .holes
            .pop_if(|last| len > 0 && last.is_followed_by(&end))
            .map_or(end.offset, |last| last.offset);
        self.extent_len = offset.checked_add(len)?;
        Some(Place { offset, ..end })
    }

    /// Makes the room of an allocated buffer free again.
    pub fn release(&mut self, mut place: Place) {
        if place.len == 0 {
            return;
        }
        let index = self.holes.partition_point(|hole| *hole < place);
        if self.holes.get(index).is_some_and(|next| place.is_followed_by(next)) {
            place.len += self.holes.remove(index).len;
        }
        match self.holes[..index].last_mut().filter(|previous| previous.is_followed_by(&place)) {
            Some(previous) => previous.len += place.len,
            None => self.holes.insert(index, place),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neighbouring_holes_merge_and_a_hole_at_the_end_is_extended() {
        let mut layout = Layout::default();
        let [a, b, c] = [64, 100, 64].map(|bytes| layout.allocate(bytes).unwrap());
        layout.release(b);
        layout.release(a);
        assert_eq!(layout.allocate(192).unwrap().offset, 0);
        layout.release(c);
        assert_eq!(layout.allocate(128).unwrap().offset, 192);
        assert_eq!(layout.extent_len(), 320);
    }

    #[test]
    fn live_buffers_never_overlap_or_leave_their_extent() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut previous, mut live, mut extent_lens) = (None::<Layout>, Vec::<Place>::new(), Vec::new());
        for _ in 0..20 {
            let mut layout = Layout::default();
            layout.restart(previous.as_ref());
            for _ in 0..200 {
                if random.bool() && !live.is_empty() {
                    layout.release(live.swap_remove(random.usize(..live.len())));
                    continue;
                }
                let bytes = random.usize(..10) * random.usize(..500);
                let new = layout.allocate(bytes).unwrap();
                let overlaps = |old: &Place| {
                    old.extent == new.extent
                        && old.offset.max(new.offset) < (old.offset + old.len).min(new.offset + new.len)
                };
                assert!(new.len >= bytes && !live.iter().any(overlaps));
                assert!(
                    new.offset + new.len
                        <= extent_lens.get(new.extent).copied().unwrap_or(layout.extent_len())
                );
                live.push(new);
            }
            extent_lens.push(layout.extent_len());
            previous = Some(layout);
        }
    }
}
