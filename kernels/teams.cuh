// Many reductions at once, each by a team of 1 to 256 threads of a block. src/cuda/teams.rs picks the
// size, and whether adjacent threads belong to one team or to adjacent teams, so that loads coalesce.
#pragma once
#include "layers.cuh"

struct Teams {
    int64 count, blocks;
    // Both are powers of two. `spacing` is the distance between the threads of a team.
    uint32 size, spacing;
};

struct Team {
    int64 index;
    uint32 member, size;
    // The bits of the thread's number in which the members differ.
    uint32 bits;
    // An idle team must touch no memory, but must still join in each reduction.
    bool is_idle;

    INLINE Team(const Teams& teams, int64 block) : size(teams.size), bits((teams.size - 1) * teams.spacing) {
        member = threadIdx.x / teams.spacing & (size - 1);
        const uint32 slot = teams.spacing == 1 ? threadIdx.x / size : threadIdx.x & (teams.spacing - 1);
        index = block * (BLOCK_THREADS / size) + slot;
        is_idle = index >= teams.count;
    }

    INLINE bool leads() const { return member == 0 && !is_idle; }

    // The order is fixed, so results repeat. If `combine` is commutative, all members get the same one.
    template <typename T, typename Combine>
    INLINE T reduce(T value, Combine combine) const {
        ROLLED for (uint32 rest = bits % WARP; rest != 0; rest &= rest - 1) {
            value = combine(value, exchange(value, rest & -rest));
        }
        const uint32 warps = bits & ~(WARP - 1), first = threadIdx.x & ~warps;
        if (warps == 0) return value;
        __shared__ T partials[BLOCK_THREADS];
        partials[threadIdx.x] = value;
        __syncthreads();
        value = partials[first];
        ROLLED for (uint32 other = warps; other != 0; other = (other - 1) & warps) {
            value = combine(value, partials[first | other]);
        }
        __syncthreads();
        return value;
    }

    template <typename T>
    INLINE T sum(T value) const {
        return reduce(value, [](T a, T b) { return a + b; });
    }
};

// The lines along the middle axis of (outer, length, inner), with a team for each.
struct Lines {
    Teams teams;
    int64 length;
    Divisor inner;
};

struct Line : Team {
    int64 start, step, length;

    INLINE Line(const Lines& lines, int64 block) : Team(lines.teams, block), step(lines.inner.value) {
        int64 outer = index;
        start = lines.inner.peel(outer);
        start += outer * lines.length * step;
        length = is_idle ? 0 : lines.length;
    }

    // Calls visit(position in the line, index in the array) for this member's share.
    template <typename Visit>
    INLINE void for_each(Visit visit) const {
        ROLLED for (int64 position = member; position < length; position += size) {
            visit(position, start + position * step);
        }
    }

    template <typename Sum, typename Term>
    INLINE Sum sum_of(Term term) const {
        Sum total = 0;
        for_each([&](int64 position, int64 at) { total += term(position, at); });
        return sum(total);
    }
};

// The channels of (outer, channels, inner), each cut into parts so that there are teams enough to
// fill the device. Team `part * channels + channel` has that part of that channel.
struct Channels {
    Teams teams;
    Divisor channels, inner;
    // The elements in a part, and in a channel.
    int64 part_size, channel_size;
};

struct Part : Team {
    const Channels& all;
    int64 channel, first, end;

    INLINE Part(const Channels& all, int64 block) : Team(all.teams, block), all(all) {
        int64 part = index;
        channel = all.channels.peel(part);
        first = part * all.part_size;
        end = is_idle ? first : min(first + all.part_size, all.channel_size);
    }

    // Calls visit(outer, inner, index in the array) for this member's share.
    template <typename Visit>
    INLINE void for_each(Visit visit) const {
        ROLLED for (int64 position = first + member; position < end; position += size) {
            int64 outer = position;
            const int64 inner = all.inner.peel(outer);
            visit(outer, inner, (outer * all.channels.value + channel) * all.inner.value + inner);
        }
    }
};
