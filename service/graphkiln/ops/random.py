"""Random draws, and the ops that keep their seeds."""

from graphkiln.ops.records import UNTESTED, OpInfo

OPS = (
    OpInfo(
        """Multinomial ParameterizedTruncatedNormal RandomShuffle RandomStandardNormal
        RandomUniform RandomUniformInt StatefulStandardNormalV2 StatefulTruncatedNormal
        StatefulUniform StatefulUniformFullInt StatefulUniformInt TruncatedNormal""",
        UNTESTED,
        random=True,
    ),
    OpInfo(
        """StatelessMultinomial StatelessParameterizedTruncatedNormal StatelessRandomGetAlg
        StatelessRandomGetKeyCounter StatelessRandomGetKeyCounterAlg StatelessRandomNormal
        StatelessRandomNormalV2 StatelessRandomUniform StatelessRandomUniformFullInt
        StatelessRandomUniformFullIntV2 StatelessRandomUniformInt StatelessRandomUniformIntV2
        StatelessRandomUniformV2 StatelessTruncatedNormal StatelessTruncatedNormalV2""",
        UNTESTED,
        random=True,
        stateless_draw=True,
    ),
    OpInfo("RngReadAndSkip RngSkip StochasticCastToInt XlaRngBitGenerator", UNTESTED),
    OpInfo(
        """RandomCrop RandomGamma RandomIndexShuffle RandomPoisson RandomPoissonV2
        StatefulRandomBinomial StatefulStandardNormal""",
        random=True,
    ),
    OpInfo(
        """StatelessRandomBinomial StatelessRandomGammaV2 StatelessRandomGammaV3
        StatelessRandomPoisson""",
        random=True,
        stateless_draw=True,
    ),
)
